// Reads and allocates torch tensors without linking torch, so that one build serves every version.
#pragma once
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>

#include "layout.h"
#include "pool.h"

namespace liefm {

namespace nb = nanobind;
using Tensor = nb::dlpack::dltensor;

// DLPack's versioned managed tensor, followed by what it points to.
struct PooledTensor {
  uint32_t major = 1, minor = 0;
  void* context = nullptr;
  void (*deleter)(PooledTensor*) = [](PooledTensor* self) {
    Pool::instance().give_back(self->block);
    delete self;
  };
  uint64_t flags = 0;
  Tensor tensor;
  Block block;
  int64_t shape[max_rank + 2], strides[max_rank + 2];
};

// The head of DLPack's C exchange table, major version 1.
struct ExchangeApi {
  uint32_t major, minor;
  void *previous, *allocate, *to_managed;
  int (*adopt)(PooledTensor* tensor, PyObject** out);
  int (*describe)(void* object, Tensor* out);
};

struct Dtype {
  nb::handle object;
  nb::dlpack::dtype code;
};

// Python objects are held for the life of the process.
struct Torch {
  const ExchangeApi* api;
  Dtype float32, float64, boolean;
  nb::handle tensor_type, parameter_type, empty_strided_cpu, is_grad_enabled;
  nb::handle is_neg, requires_grad, new_empty, zero, dtype_keyword;

  // False for tensors with no plain memory: sparse, meta, batched, lazily negated or lazily zero.
  bool describe(nb::handle object, Tensor& out) const {
    if (api->describe(object.ptr(), &out) != 0) {
      PyErr_Clear();
      return false;
    }
    return (out.data || std::count(out.shape, out.shape + out.ndim, 0)) && !method(is_neg, object).is(Py_True);
  }

  bool wants_gradient(nb::handle object) const { return nb::getattr(object, requires_grad).is(Py_True); }

  static nb::object checked(PyObject* result) {
    if (!result) throw nb::python_error();
    return nb::steal(result);
  }

  static nb::object method(nb::handle name, nb::handle object) {
    return checked(PyObject_CallMethodNoArgs(object.ptr(), name.ptr()));
  }

  // A contiguous tensor on the device of `like`, which `out` then describes.
  nb::object empty(nb::handle like, bool on_cpu, const int64_t* shape, int rank, Dtype dtype, Tensor& out) const {
    int64_t strides[max_rank + 2];
    uint64_t stride = 1;
    double bytes = dtype.code.bits / 8;  // cannot overflow
    for (int d = rank - 1; d >= 0; stride *= std::max<int64_t>(shape[d--], 1)) {
      strides[d] = int64_t(stride);
      bytes *= double(shape[d]);
    }
    const bool large = on_cpu && bytes >= Pool::smallest, reusable = bytes <= Pool::capacity / 2;
    nb::object tensor;
    if (large && reusable) {
      tensor = pooled(shape, strides, rank, dtype, size_t(bytes));
    } else if (const nb::object sizes = tuple(shape, rank); on_cpu) {
      const nb::object steps = tuple(strides, rank);
      PyObject* arguments[] = {sizes.ptr(), steps.ptr(), dtype.object.ptr()};
      tensor = checked(PyObject_Vectorcall(empty_strided_cpu.ptr(), arguments, 3, nullptr));
    } else {
      PyObject* arguments[] = {like.ptr(), sizes.ptr(), dtype.object.ptr()};
      tensor = checked(PyObject_VectorcallMethod(new_empty.ptr(), arguments, 2, dtype_keyword.ptr()));
    }
    if (api->describe(tensor.ptr(), &out) != 0) throw nb::python_error();
    if (large && !reusable) prefer_huge_pages(out.data, size_t(bytes));
    return tensor;
  }

  static nb::object tuple(const int64_t* values, int count) {
    nb::object result = checked(PyTuple_New(count));
    for (int i = 0; i < count; ++i) {
      PyTuple_SET_ITEM(result.ptr(), i, checked(PyLong_FromLongLong(values[i])).release().ptr());
    }
    return result;
  }

  nb::object pooled(const int64_t* shape, const int64_t* strides, int rank, Dtype dtype, size_t bytes) const {
    auto managed = std::make_unique<PooledTensor>();
    std::copy_n(shape, rank, managed->shape);
    std::copy_n(strides, rank, managed->strides);
    managed->block = Pool::instance().take(bytes);
    managed->tensor = {managed->block.data, {nb::device::cpu::value, 0}, rank, dtype.code,
                       managed->shape, managed->strides, 0};
    PyObject* result = nullptr;
    if (api->adopt(managed.release(), &result) != 0) throw nb::python_error();
    return nb::steal(result);
  }
};

}  // namespace liefm
