// Reads and allocates torch tensors without linking torch, so that one build serves every version.
#pragma once
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <sys/mman.h>

#include <optional>

#include "layout.h"

namespace liefm {

namespace nb = nanobind;
using Tensor = nb::dlpack::dltensor;

// The head of DLPack's C exchange table, major version 1.
struct ExchangeApi {
  uint32_t major, minor;
  void *previous, *allocate, *to_managed, *adopt;
  int (*describe)(void* object, Tensor* out);
};

inline std::optional<Number> number_of(const Tensor& tensor) {
  if (tensor.dtype == nb::dtype<float>()) return Number::float32;
  if (tensor.dtype == nb::dtype<double>()) return Number::float64;
  if (tensor.dtype == nb::dlpack::dtype{uint8_t(nb::dlpack::dtype_code::Float), 16, 1}) return Number::float16;
  if (tensor.dtype == nb::dlpack::dtype{uint8_t(nb::dlpack::dtype_code::Bfloat), 16, 1}) return Number::bfloat16;
  return std::nullopt;
}

// Fresh memory costs more in page faults than most kernels do in all, and huge pages make those
// 512 times rarer. The advice covers only the huge pages that lie wholly inside the result.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t page = 2 << 20;
  if (bytes < 2 * page) return;
  const uintptr_t start = reinterpret_cast<uintptr_t>(data), first = (start + page - 1) & -page;
  madvise(reinterpret_cast<void*>(first), ((start + bytes) & -page) - first, MADV_HUGEPAGE);
#endif
}

// The bytes from which `liefm.kernels.memory` saves more than it costs.
constexpr double smallest_reused = 256 << 10;

// Python objects are held for the life of the process.
struct Torch {
  const ExchangeApi* api;
  nb::handle dtypes[5];  // by `Number`
  nb::handle tensor_type, parameter_type, indexed_type, empty_strided_cpu, empty_large, is_grad_enabled;
  nb::handle is_neg, storage_offset, requires_grad, new_empty, zero, to, table, index, dtype_keyword;
  nb::handle empty_strided_gpu, current_gpu;
  int gpu_type;  // DLPack's number for the devices that those two serve, or 0

  // False for tensors with no plain memory: sparse, meta, batched, lazily negated or lazily zero.
  bool describe(nb::handle object, Tensor& out) const {
    if (api->describe(object.ptr(), &out) != 0) {
      PyErr_Clear();
      return false;
    }
    if (std::count(out.shape, out.shape + out.ndim, 0)) return true;
    // A view of a storage that has no memory starts at its own offset from null.
    const uintptr_t offset = PyLong_AsSize_t(method(storage_offset, object).ptr()) * (out.dtype.bits / 8);
    return out.data && reinterpret_cast<uintptr_t>(out.data) + out.byte_offset != offset && !method(is_neg, object).is(Py_True);
  }

  bool wants_gradient(nb::handle object) const { return nb::getattr(object, requires_grad).is(Py_True); }

  static nb::object checked(PyObject* result) {
    if (!result) throw nb::python_error();
    return nb::steal(result);
  }

  static nb::object method(nb::handle name, nb::handle object) {
    return checked(PyObject_CallMethodNoArgs(object.ptr(), name.ptr()));
  }

  nb::object cast(nb::handle tensor, Number number) const {
    return checked(PyObject_CallMethodOneArg(tensor.ptr(), to.ptr(), dtypes[int(number)].ptr()));
  }

  // The allocator that torch's compiler calls, if it serves this device. On a GPU it serves the current one.
  nb::handle quick_allocator(bool on_cpu, nb::dlpack::device device) const {
    if (on_cpu) return empty_strided_cpu.is_none() ? nb::handle() : empty_strided_cpu;
    const bool serves = device.device_type == gpu_type && nb::cast<int>(current_gpu()) == device.device_id;
    return serves ? empty_strided_gpu : nb::handle();
  }

  // A contiguous tensor on the device of `like`, which `out` then describes.
  nb::object empty(nb::handle like, bool on_cpu, nb::dlpack::device device, const int64_t* shape, int rank, Number number,
                   Tensor& out) const {
    int64_t strides[max_rank];
    uint64_t stride = 1;
    for (int d = rank - 1; d >= 0; stride *= std::max<int64_t>(shape[d--], 1)) strides[d] = int64_t(stride);
    const nb::object sizes = tuple(shape, rank);
    double bytes = bytes_of(number);  // cannot overflow
    for (int d = 0; d < rank; ++d) bytes *= double(shape[d]);
    const bool large = on_cpu && bytes >= smallest_reused;
    nb::object tensor;
    if (large) {
      tensor = empty_large(sizes, dtypes[int(number)], checked(PyLong_FromDouble(bytes)));
    } else if (const nb::handle allocator = quick_allocator(on_cpu, device)) {
      const nb::object steps = tuple(strides, rank);
      PyObject* arguments[] = {sizes.ptr(), steps.ptr(), dtypes[int(number)].ptr()};
      tensor = checked(PyObject_Vectorcall(allocator.ptr(), arguments, 3, nullptr));
    } else {
      // torch reads sizes a microsecond faster when they are separate arguments.
      PyObject* arguments[max_rank + 2] = {like.ptr(), sizes.ptr()};
      std::copy_n(PySequence_Fast_ITEMS(sizes.ptr()), rank, arguments + 1);
      const int count = 1 + std::max(rank, 1);
      arguments[count] = dtypes[int(number)].ptr();
      tensor = checked(PyObject_VectorcallMethod(new_empty.ptr(), arguments, count, dtype_keyword.ptr()));
    }
    if (api->describe(tensor.ptr(), &out) != 0) throw nb::python_error();
    if (large) prefer_huge_pages(out.data, size_t(bytes));
    return tensor;
  }

  static nb::object tuple(const int64_t* values, int count) {
    nb::object result = checked(PyTuple_New(count));
    for (int i = 0; i < count; ++i) {
      PyTuple_SET_ITEM(result.ptr(), i, checked(PyLong_FromLongLong(values[i])).release().ptr());
    }
    return result;
  }
};

inline Torch torch;  // filled in when the module is connected

}  // namespace liefm
