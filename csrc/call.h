// One call of a kernel: broadcasts its operands, allocates its outputs and lays them all out.
#pragma once
#include <vector>

#include "tensors.h"

namespace liefm {

using Shape = std::vector<int64_t>;

struct Signature {
  std::vector<Shape> inputs, outputs;
  bool backward;  // the outputs are gradients, shaped as the first inputs
  bool gives_mask;
};

class Call {
 public:
  Layout layout;
  nb::object outputs[max_operands];
  bool is_double = false, on_cpu = true;

  Call(const Torch& torch, const Signature& signature) : torch(torch), signature(signature) {}

  // False unless the operands are float32 or float64 tensors that fit the signature and each
  // other. A Python float may stand for a scalar. Python explains or converts everything else.
  bool read(PyObject* const* operands, bool allow_subclasses) {
    layout.operands = layout.inputs = int(signature.inputs.size());
    for (int i = 0; i < layout.inputs; ++i) {
      PyObject* operand = operands[i];
      if (i > 0 && signature.inputs[i].empty() && PyFloat_Check(operand)) {
        read_number(i, PyFloat_AS_DOUBLE(operand));
      } else if (!is_tensor(operand, allow_subclasses) || !torch.describe(operand, tensors[i]) ||
                 !matches_first(tensors[i]) || !broadcast(tensors[i], signature.inputs[i])) {
        return false;
      }
    }
    for (int i = 0; i < layout.inputs; ++i) place(i, tensors[i], signature.inputs[i]);
    return true;
  }

  // Bit j of `wanted` asks for output j.
  void allocate(nb::handle like, unsigned wanted) {
    const Dtype dtype = signature.gives_mask ? torch.boolean : is_double ? torch.float64 : torch.float32;
    for (size_t j = 0; j < signature.outputs.size(); ++j) {
      const Shape& element = signature.outputs[j];
      int64_t shape[max_rank + 2];
      int64_t* end = signature.backward
                         ? std::copy_n(tensors[j].shape, tensors[j].ndim, shape)
                         : std::copy(element.begin(), element.end(),
                                     std::reverse_copy(layout.sizes, layout.sizes + layout.rank, shape));
      Tensor tensor;
      outputs[j] = nb::none();
      if (wanted >> j & 1) {
        outputs[j] = torch.empty(like, on_cpu, shape, int(end - shape), dtype, tensor);
        int64_t elements = 1;
        for (size_t d = 0; d < tensor.ndim - element.size(); ++d) elements *= shape[d];
        if (elements != layout.count) Torch::method(torch.zero, outputs[j]);  // to sum into
      }
      place(layout.operands++, tensor, element);
    }
    layout.merge();
  }

 private:
  const Torch& torch;
  const Signature& signature;
  Tensor tensors[max_operands];
  union {
    float single;
    double wide;
  } numbers[max_operands];

  bool is_tensor(PyObject* object, bool allow_subclasses) const {
    const nb::handle type = reinterpret_cast<PyObject*>(Py_TYPE(object));
    if (type.is(torch.tensor_type) || type.is(torch.parameter_type)) return true;
    return allow_subclasses && nb::isinstance(object, torch.tensor_type);
  }

  void read_number(int i, double value) {
    if (is_double) {
      numbers[i].wide = value;
    } else {
      numbers[i].single = float(value);
    }
    tensors[i].data = &numbers[i];
  }

  bool matches_first(const Tensor& tensor) {
    const Tensor& first = tensors[0];
    is_double = first.dtype == nb::dtype<double>();
    on_cpu = first.device.device_type == nb::device::cpu::value;
    const int device = first.device.device_type;
    return (is_double || first.dtype == nb::dtype<float>()) && tensor.dtype == first.dtype &&
           (on_cpu || device == nb::device::cuda::value || device == nb::device::rocm::value) &&
           tensor.device.device_type == device && tensor.device.device_id == first.device.device_id;
  }

  bool broadcast(const Tensor& tensor, const Shape& element) {
    const int rank = tensor.ndim - int(element.size());
    if (rank < 0 || rank > max_rank || !std::equal(element.begin(), element.end(), tensor.shape + rank)) {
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

  // A tensor with no dimensions and no data stands for an unwanted gradient.
  void place(int i, const Tensor& tensor, const Shape& element) {
    View& view = layout.views[i];
    const int trailing = int(element.size()), rank = tensor.ndim - trailing;
    view.data = tensor.data ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr;
    view.rows = trailing > 1 ? int(element[0]) : 1;
    view.columns = trailing > 0 ? int(element.back()) : 1;
    view.row_stride = trailing > 1 && rank >= 0 ? tensor.strides[rank] : 0;
    view.column_stride = trailing > 0 && rank >= 0 ? tensor.strides[tensor.ndim - 1] : 0;
    for (int d = 0; d < layout.rank; ++d) {
      view.strides[d] = d < rank && tensor.shape[rank - 1 - d] != 1 ? tensor.strides[rank - 1 - d] : 0;
    }
  }
};

}  // namespace liefm
