// One call of a kernel: broadcasts its operands, allocates its outputs and lays them all out.
#pragma once
#include "tensors.h"

namespace liefm {

struct Signature {
  std::vector<Shape> inputs, outputs;
  std::vector<bool> wanted;     // for each output
  std::vector<int> principals;  // the inputs whose dtype the results take
  bool backward;                // the outputs are gradients, shaped as the first inputs
  bool gives_mask;
};

class Call {
 public:
  struct Operand {
    nb::object object, index_object;  // a float, a tensor, or a table and its index. Null if unwanted
    Tensor tensor, index;
    union {
      float single;
      double wide;
    };
  };

  Layout layout;
  PerOperand<Operand> operands{size_t(layout.operands)};
  nb::dlpack::device device;
  bool is_double = false, on_cpu = true;
  bool is_mixed = false;  // half precision meets float32, or the other half type

  explicit Call(const Signature& signature)
      : layout(int(signature.inputs.size()), int(signature.outputs.size())), signature(signature) {}

  // False unless the operands are tensors that fit the signature and each other: all float64, or
  // all narrower floats. A Python float may stand for a scalar. Python explains or converts the rest.
  bool read(PyObject* const* given, bool allow_subclasses) {
    const auto is_number = [&](int i) { return signature.inputs[i].empty() && PyFloat_Check(given[i]); };
    for (int i = 0; i < layout.inputs; ++i) {
      Operand& operand = operands[i];
      const bool indexed = nb::handle(given[i]).type().is(torch.indexed_type);
      operand.object = indexed ? nb::getattr(given[i], torch.table) : nb::borrow(given[i]);
      if (indexed) operand.index_object = nb::getattr(given[i], torch.index);
      if (is_number(i)) continue;
      if (!is_tensor(operand.object, allow_subclasses) || !torch.describe(operand.object, operand.tensor) ||
          !admit(i) || !(indexed ? admit_index(i) : broadcast(operand.tensor, signature.inputs[i]))) {
        return false;
      }
    }
    std::optional<Number> common;
    for (const int i : signature.principals) {
      if (is_number(i)) continue;
      is_mixed |= common && common != layout.views[i].number;
      common = layout.views[i].number;
    }
    if (!common) return false;
    result = signature.gives_mask ? Number::mask : is_mixed ? Number::float32 : *common;
    for (int i = 0; i < layout.inputs; ++i) {
      if (is_number(i)) read_number(i, PyFloat_AS_DOUBLE(given[i]));
      place(i, signature.inputs[i]);
    }
    return true;
  }

  // The outputs as a tuple, with None for those that are not wanted.
  nb::object allocate() {
    nb::object outputs = Torch::checked(PyTuple_New(signature.outputs.size()));
    for (int j = 0, i = layout.inputs; i < layout.operands; ++i, ++j) {
      if (signature.wanted[j]) operands[i].object = allocate(i, j);
      PyTuple_SET_ITEM(outputs.ptr(), j, Py_NewRef(signature.wanted[j] ? operands[i].object.ptr() : Py_None));
      place(i, signature.outputs[j]);
    }
    layout.merge();
    return outputs;
  }

  // Rounds the half-precision gradients that were summed in float32.
  void round_sums(nb::handle outputs) const {
    for (int j = 0; signature.backward && j < layout.operands - layout.inputs; ++j) {
      const Number number = layout.views[j].number;
      if (!signature.wanted[j] || layout.views[layout.inputs + j].number == number) continue;
      PyObject* sums = PyTuple_GET_ITEM(outputs.ptr(), j);
      PyTuple_SET_ITEM(outputs.ptr(), j, torch.cast(sums, number).release().ptr());
      Py_DECREF(sums);
    }
  }

 private:
  const Signature& signature;
  nb::handle first;  // the first tensor
  Number result = Number::float32;

  bool is_tensor(nb::handle object, bool allow_subclasses) const {
    const nb::handle type = object.type();
    if (type.is(torch.tensor_type) || type.is(torch.parameter_type)) return true;
    return allow_subclasses && nb::isinstance(object, torch.tensor_type);
  }

  void read_number(int i, double value) {
    Operand& operand = operands[i];
    if (is_double) {
      operand.wide = value;
    } else {
      operand.single = float(value);
    }
    operand.tensor.data = &operand.wide;
    layout.views[i].number = is_double ? Number::float64 : Number::float32;
  }

  // Notes a tensor's dtype, and checks that and its device against the first tensor's.
  bool admit(int i) {
    const Tensor& tensor = operands[i].tensor;
    const std::optional<Number> number = number_of(tensor);
    if (!number) return false;
    layout.views[i].number = *number;
    if (first) return (number == Number::float64) == is_double && shares_device(tensor);
    first = operands[i].object;
    device = tensor.device;
    is_double = number == Number::float64;
    on_cpu = device.device_type == nb::device::cpu::value;
    return on_cpu || device.device_type == nb::device::cuda::value || device.device_type == nb::device::rocm::value;
  }

  bool shares_device(const Tensor& tensor) const {
    return tensor.device.device_type == device.device_type && tensor.device.device_id == device.device_id;
  }

  // The table must be a list of elements, and then the index's shape is the batch's.
  bool admit_index(int i) {
    Operand& operand = operands[i];
    const Tensor &table = operand.tensor, &index = operand.index;
    const Shape& element = signature.inputs[i];
    return table.ndim == int(element.size()) + 1 && table.shape[0] > 0 &&
           std::equal(element.begin(), element.end(), table.shape + 1) && is_tensor(operand.index_object, false) &&
           torch.describe(operand.index_object, operand.index) && shares_device(index) &&
           (index.dtype == nb::dtype<int64_t>() || index.dtype == nb::dtype<int32_t>()) && broadcast(index, {});
  }

  bool broadcast(const Tensor& tensor, const Shape& element) {
    const int rank = tensor.ndim - int(element.size());
    if (rank < 0 || tensor.ndim > max_rank || !std::equal(element.begin(), element.end(), tensor.shape + rank)) {
      return false;
    }
    for (int d = 0; d < rank; ++d) {
      const int64_t size = tensor.shape[rank - 1 - d];
      if (d == layout.rank) layout.sizes[layout.rank++] = 1;
      if (size == 1 || size == layout.sizes[d]) continue;
      if (layout.sizes[d] != 1 || __builtin_mul_overflow(layout.count, size, &layout.count)) return false;
      layout.sizes[d] = size;
    }
    return true;
  }

  // Output j, which is operand i.
  nb::object allocate(int i, int j) {
    const Shape& element = signature.outputs[j];
    if (layout.rank + element.size() > max_rank) throw nb::value_error("a result would have over 64 dimensions");
    int64_t shape[max_rank];
    int64_t* end = signature.backward
                       ? std::copy_n(operands[j].tensor.shape, operands[j].tensor.ndim, shape)
                       : std::copy(element.begin(), element.end(),
                                   std::reverse_copy(layout.sizes, layout.sizes + layout.rank, shape));
    int64_t elements = 1;
    for (const int64_t* size = shape; size < end - element.size(); ++size) elements *= *size;
    const bool summed = elements != layout.count || (signature.backward && operands[j].index_object);
    Number& number = layout.views[i].number;
    number = signature.backward ? layout.views[j].number : result;
    if (summed && is_half(number)) number = Number::float32;
    nb::object output = torch.empty(first, on_cpu, device, shape, int(end - shape), number, operands[i].tensor);
    if (summed) Torch::method(torch.zero, output);
    return output;
  }

  // A tensor with no dimensions and no data stands for an unwanted gradient.
  void place(int i, const Shape& element) {
    const Tensor& tensor = operands[i].tensor;
    View& view = layout.views[i];
    const int rank = tensor.ndim - int(element.size());
    view.data = tensor.data ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr;
    view.element = &element;
    view.element_strides = rank >= 0 ? tensor.strides + rank : nullptr;
    view.entries = 1;
    view.row_major = true;
    for (size_t d = element.size(); d-- > 0; view.entries *= int(element[d])) {
      view.row_major &= rank < 0 || element[d] == 1 || view.element_strides[d] == view.entries;
    }
    // A table's gradient has the table's index.
    const Operand& source = operands[i >= layout.inputs && signature.backward ? i - layout.inputs : i];
    const bool indexed = source.index_object && view.data;
    const Tensor& walked = indexed ? source.index : tensor;
    const int last = (indexed ? walked.ndim : rank) - 1;
    view.index = {};
    if (indexed) {
      view.index = {static_cast<char*>(walked.data) + walked.byte_offset, walked.dtype.bits == 64, tensor.shape[0],
                    tensor.strides[0]};
    }
    for (int d = 0; d < layout.rank; ++d) {
      view.strides[d] = d <= last && walked.shape[last - d] != 1 ? walked.strides[last - d] : 0;
    }
  }
};

}  // namespace liefm
