// The Python module: a `Kernel` lays out one call, then runs it here or hands it to Triton.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "call.h"
#include "instruction_sets.h"
#include "loop.h"

namespace liefm {
namespace {

// What runs CPU tensors: an index into `sets`, or one of these.
enum : int { triton = -1, nothing = -2 };

const std::vector<NamedSet> sets = supported_sets();
int backend = 0;
Torch torch;
ParallelFor parallel_for;
nb::handle launch_triton, watchers, forward_mode, level_key;

// Whether a mode, a transform or a tracer must see each call. Asking from here saves 0.1 us a call.
bool watched() {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(watchers.ptr()); ++i) {
    if (PyObject_IsTrue(Torch::checked(PyObject_CallNoArgs(PyTuple_GET_ITEM(watchers.ptr(), i))).ptr())) return true;
  }
  return PyLong_AsLong(nb::getattr(forward_mode, level_key).ptr()) >= 0;
}

// How `liefm.kernels.gpu` sees an operand. The same list is in `liefm.codegen.triton`.
enum Pattern : int { packed, strided, number, summed, unused };

struct Kernel {
  std::string name;
  Signature signature;
  std::vector<const Entry*> entries;  // one for each of `sets`

  Kernel(std::string symbol, std::vector<Shape> inputs, std::vector<Shape> outputs, bool backward, bool gives_mask)
      : name(std::move(symbol)), signature{std::move(inputs), std::move(outputs), backward, gives_mask} {
    if (signature.inputs.size() + signature.outputs.size() > max_operands) {
      throw nb::value_error((name + " has too many operands").c_str());
    }
    for (const NamedSet& set : sets) entries.push_back(find_entry(*set.set, name.c_str()));
    if (!entries[0]) throw nb::import_error((name + " is not compiled: build liefm again").c_str());
  }

  // `checked` is for calls straight from a user: it leaves subclasses, watched calls and
  // autograd to Python.
  nb::object call(const nb::tuple& operands, unsigned wanted, bool checked) const {
    PyObject* const* items = PySequence_Fast_ITEMS(operands.ptr());
    Call call(torch, signature);
    if (backend == nothing || operands.size() != signature.inputs.size() || (checked && watched()) ||
        !call.read(items, !checked)) {
      return nb::borrow(Py_NotImplemented);
    }
    if (checked && needs_autograd(operands)) return nb::none();
    if (backend == triton) call.on_cpu = false;  // the interpreter then tests all of a GPU's path
    call.allocate(items[0], wanted);
    const bool single = signature.outputs.size() == 1 && !signature.backward;
    if (call.layout.count > 0 && call.on_cpu) {
      run_here(call);
    } else if (call.layout.count > 0) {
      hand_over(call, operands);
    }
    return single ? call.outputs[0] : results(call);
  }

 private:
  static bool needs_autograd(const nb::tuple& operands) {
    for (const nb::handle operand : operands) {
      if (!PyFloat_Check(operand.ptr()) && torch.wants_gradient(operand)) return torch.is_grad_enabled().is(Py_True);
    }
    return false;
  }

  nb::object results(const Call& call) const {
    nb::object tuple = Torch::checked(PyTuple_New(signature.outputs.size()));
    for (size_t j = 0; j < signature.outputs.size(); ++j) {
      PyTuple_SET_ITEM(tuple.ptr(), j, call.outputs[j].inc_ref().ptr());
    }
    return tuple;
  }

  void run_here(const Call& call) const {
    const Entry& entry = *entries[backend];
    const Job job{call.layout, call.is_double ? entry.float64 : entry.float32, sets[backend].set->vector_bytes,
                  call.is_double, signature.gives_mask};
    std::optional<nb::gil_scoped_release> release;
    if (call.layout.count > job.grain()) release.emplace();
    if (!run(job, parallel_for)) throw std::bad_alloc();
  }

  void hand_over(const Call& call, const nb::tuple& operands) const {
    const Layout& layout = call.layout;
    char patterns[max_operands];
    nb::list integers;
    integers.append(layout.count);
    for (int d = 0; d < layout.rank - 1; ++d) integers.append(layout.sizes[d]);
    for (int i = 0; i < layout.operands; ++i) {
      const View& view = layout.views[i];
      const Pattern pattern = i < layout.inputs && PyFloat_Check(operands[i].ptr())                ? number
                              : !view.data                                                         ? unused
                              : layout.is_summed(i)                                                ? summed
                              : view.row_major() && layout.steps_evenly(view, view.entries())      ? packed
                                                                                                   : strided;
      patterns[i] = char(pattern);
      if (pattern != strided && pattern != summed) continue;
      for (int d = 0; d < layout.rank; ++d) integers.append(view.strides[d]);
      integers.append(view.row_stride);
      integers.append(view.column_stride);
    }
    launch_triton(name, operands, results(call), nb::bytes(patterns, layout.operands), layout.rank, integers);
  }
};

void connect(nb::handle module, nb::handle empty_strided_cpu, uintptr_t parallel_for_address, nb::handle launcher) {
  const auto keep = [](nb::object object) { return object.release(); };
  const auto word = [](const char* text) { return Torch::checked(PyUnicode_InternFromString(text)).release(); };
  const nb::object tensor = module.attr("Tensor"), capsule = tensor.attr("__dlpack_c_exchange_api__");
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (!api) throw nb::python_error();
  if (api->major != 1 || !api->describe) throw nb::import_error("liefm needs torch's DLPack exchange API, version 1");
  torch = {api,
           {keep(module.attr("float32")), nb::dtype<float>()},
           {keep(module.attr("float64")), nb::dtype<double>()},
           {keep(module.attr("bool")), nb::dtype<bool>()},
           keep(tensor),
           keep(module.attr("nn").attr("Parameter")),
           empty_strided_cpu.inc_ref(),
           keep(module.attr("is_grad_enabled")),
           word("is_neg"),
           word("requires_grad"),
           word("new_empty"),
           word("zero_"),
           keep(nb::make_tuple(word("dtype")))};
  const nb::object c = module.attr("_C");
  watchers = keep(nb::make_tuple(c.attr("_len_torch_dispatch_stack"), c.attr("_are_functorch_transforms_active"),
                                 c.attr("_is_tracing")));
  forward_mode = keep(module.attr("autograd").attr("forward_ad"));
  level_key = word("_current_level");
  parallel_for = reinterpret_cast<ParallelFor>(parallel_for_address);
  launch_triton = launcher.inc_ref();
}

}  // namespace
}  // namespace liefm

NB_MODULE(_native, m) {
  using namespace liefm;
  nb::set_leak_warnings(false);  // torch's dispatcher holds the kernels until the process ends
  m.def("connect", &connect);
  m.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const NamedSet& set : sets) names.push_back(set.name);
    return names;
  });
  m.def("choose", [](int index) {
    if (index < nothing || index >= int(sets.size())) throw nb::index_error("no such back end");
    backend = index;
  });
  nb::class_<Kernel>(m, "Kernel")
      .def(nb::init<std::string, std::vector<Shape>, std::vector<Shape>, bool, bool>())
      .def("attempt", [](const Kernel& kernel, const nb::tuple& operands) { return kernel.call(operands, ~0u, true); })
      .def("run", &Kernel::call);
}
