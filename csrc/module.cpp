// The Python module: a `Kernel` lays out one call, then runs it here or hands it to Triton.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <map>

#include "call.h"
#include "instruction_sets.h"
#include "loop.h"
#include "scan.h"

namespace liefm {
namespace {

// What runs CPU tensors: an index into `sets`, or one of these.
enum : int { triton = -1, nothing = -2 };

const std::vector<NamedSet> sets = supported_sets();
int backend = 0;
nb::handle launch_triton, compile_body, questions, switches;

// Whether a mode, a transform, a tracer or the profiler must see each call: a question answers
// true, or a (module, name, resting value) has another value. Asking from here saves 0.2 us a call.
bool watched() {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(questions.ptr()); ++i) {
    if (PyObject_IsTrue(Torch::checked(PyObject_CallNoArgs(PyTuple_GET_ITEM(questions.ptr(), i))).ptr())) return true;
  }
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(switches.ptr()); ++i) {
    PyObject* const* item = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(switches.ptr(), i));
    if (PyObject_RichCompareBool(nb::getattr(item[0], item[1]).ptr(), item[2], Py_NE)) return true;
  }
  return false;
}

// How `liefm.kernels.gpu` sees an operand. The same list is in `liefm.codegen.triton`.
enum Pattern : int { packed, strided, number, summed, unused, indexed, scattered };

// How far a call is trusted. Unless it comes from the operator, subclasses, watched calls and
// autograd are left to Python. From a user, so are mixed dtypes.
enum class Source { user, python, dispatcher };

class Kernel {
 public:
  // A kernel with no symbol has its bodies compiled when they are first needed.
  Kernel(nb::object step, const std::string& symbol, Signature signature)
      : step(std::move(step)), signature(std::move(signature)), versions(sets.size()) {
    for (size_t i = 0; i < sets.size() && !symbol.empty(); ++i) {
      const Entry* entry = find_entry(*sets[i].set, symbol.c_str());
      if (!entry) throw nb::import_error((symbol + " is not compiled: build liefm again").c_str());
      versions[i] = {&entry->float32, &entry->float64};
    }
  }

  nb::object call(const nb::tuple& operands, Source source) {
    const bool checked = source != Source::dispatcher;
    const int set = backend;
    Call call(signature);
    if (set == nothing || operands.size() != signature.inputs.size() || (checked && watched()) ||
        !call.read(PySequence_Fast_ITEMS(operands.ptr()), !checked) || (source == Source::user && call.is_mixed)) {
      return nb::borrow(Py_NotImplemented);
    }
    if (checked && needs_autograd(call)) return nb::none();
    if (set == triton) call.on_cpu = false;  // the interpreter then tests all of a GPU's path
    const bool here = call.on_cpu && call.layout.count > 0;
    if (here && !versions[set][call.is_double]) {
      // Other threads run while the compiler does, so the operands are read again.
      return compile(set, call.is_double) ? this->call(operands, source) : nb::borrow(Py_NotImplemented);
    }
    nb::object outputs = call.allocate();
    if (here && !run_here({call.layout, *versions[set][call.is_double], *sets[set].set, call.is_double})) {
      return nb::borrow(Py_NotImplemented);  // PyTorch then names the index that is out of range
    }
    if (!here && call.layout.count > 0) hand_over(call);
    call.round_sums(outputs);
    const bool single = signature.outputs.size() == 1 && !signature.backward;
    return single ? nb::borrow(PyTuple_GET_ITEM(outputs.ptr(), 0)) : outputs;
  }

  // For other drivers: the addresses of the body and the instruction set that run CPU tensors, or None.
  nb::object version(bool is_double) {
    const int set = backend;
    if (set < 0 || !(versions[set][is_double] || compile(set, is_double))) return nb::none();
    return nb::make_tuple(reinterpret_cast<uintptr_t>(versions[set][is_double]), reinterpret_cast<uintptr_t>(sets[set].set));
  }

 private:
  nb::object step;
  Signature signature;
  std::vector<std::array<const Version*, 2>> versions;  // for each of `sets`: float32, float64
  std::map<std::string, nb::object> shortcuts;          // to Triton's binaries, by `binary_key`

  static bool needs_autograd(const Call& call) {
    for (int i = 0; i < call.layout.inputs; ++i) {
      const nb::handle operand = call.operands[i].object;
      if (!PyFloat_Check(operand.ptr()) && torch.wants_gradient(operand)) return torch.is_grad_enabled().is(Py_True);
    }
    return false;
  }

  // False if there is no compiler.
  bool compile(int set, bool is_double) {
    const auto address = nb::cast<uintptr_t>(compile_body(step, sets[set].name, sets[set].set->flags, is_double));
    versions[set][is_double] = reinterpret_cast<const Version*>(address);
    return address != 0;
  }

  static bool run_here(const Job& job) {
    std::optional<nb::gil_scoped_release> release;
    if (job.layout.count > job.grain()) release.emplace();
    return run(job);
  }

  static Pattern pattern_of(const Call& call, int i) {
    const Layout& layout = call.layout;
    const View& view = layout.views[i];
    if (!view.data) return unused;
    if (PyFloat_Check(call.operands[i].object.ptr())) return number;
    if (view.index.data) return i < layout.inputs ? indexed : scattered;
    if (layout.is_summed(i)) return summed;
    return view.row_major && layout.steps_evenly(view, view.entries) ? packed : strided;
  }

  // All that decides which binary Triton runs: the patterns, the rank, the device, and each pointer's
  // type and whether it is a multiple of 16.
  static std::string binary_key(const Call& call, const char* patterns) {
    const Layout& layout = call.layout;
    const auto is_aligned = [](const void* data) { return reinterpret_cast<uintptr_t>(data) % 16 == 0; };
    std::string key{char(layout.rank), char(call.device.device_id)};
    for (int i = 0; i < layout.operands; ++i) {
      const View& view = layout.views[i];
      key += patterns[i];
      if (patterns[i] == unused || patterns[i] == number) continue;
      key += char(int(view.number) << 3 | is_aligned(view.data) << 2 | is_aligned(view.index.data) << 1 | view.index.is_64);
    }
    return key;
  }

  // The count, and then the arguments of the Triton function.
  static std::vector<nb::object> arguments_of(const Call& call, const char* patterns) {
    const Layout& layout = call.layout;
    std::vector<nb::object> arguments;
    arguments.reserve(32);
    const auto add = [&](int64_t value) { arguments.push_back(nb::int_(value)); };
    add(layout.count);
    for (int i = 0; i < layout.operands; ++i) {
      if (patterns[i] != unused) arguments.push_back(call.operands[i].object);
      if (patterns[i] == indexed) arguments.push_back(call.operands[i].index_object);
    }
    add(layout.count);
    for (int d = 0; d < layout.rank - 1; ++d) add(layout.sizes[d]);
    for (int i = 0; i < layout.operands; ++i) {
      const View& view = layout.views[i];
      if (patterns[i] != strided && patterns[i] != summed && patterns[i] != indexed) continue;
      for (int d = 0; d < layout.rank; ++d) add(view.strides[d]);
      for (size_t d = 0; d < view.element->size(); ++d) add(view.element_strides[d]);
      if (patterns[i] != indexed) continue;
      add(view.index.rows);
      add(view.index.row_stride);
    }
    return arguments;
  }

  void hand_over(const Call& call) {
    const Layout& layout = call.layout;
    PerOperand<char> patterns(layout.operands);
    for (int i = 0; i < layout.operands; ++i) patterns[i] = char(pattern_of(call, i));
    const std::vector<nb::object> arguments = arguments_of(call, patterns);
    const std::string key = binary_key(call, patterns);
    if (const auto found = shortcuts.find(key); found != shortcuts.end()) {
      const nb::object shortcut = found->second;  // another thread may replace it meanwhile
      static_assert(sizeof(nb::object) == sizeof(PyObject*));
      const auto* given = reinterpret_cast<PyObject* const*>(arguments.data());
      if (Torch::checked(PyObject_Vectorcall(shortcut.ptr(), given, arguments.size(), nullptr)).is(Py_True)) return;
    }
    nb::list listed;
    for (size_t k = 1; k < arguments.size(); ++k) listed.append(arguments[k]);
    const nb::object shortcut = launch_triton(step, call.is_double, nb::bytes(&patterns[0], layout.operands), layout.rank,
                                              call.device.device_id, layout.count, listed);
    if (!shortcut.is_none()) shortcuts[key] = shortcut;
  }
};

void connect(nb::handle module, nb::handle indexed_type, nb::handle empty_strided_cpu, nb::handle empty_large,
             nb::tuple watch_questions, nb::tuple watch_switches, uintptr_t parallel_for_address, nb::handle launcher,
             nb::handle compiler) {
  const auto keep = [](nb::object object) { return object.release(); };
  const auto word = [](const char* text) { return Torch::checked(PyUnicode_InternFromString(text)).release(); };
  const nb::object tensor = module.attr("Tensor"), capsule = tensor.attr("__dlpack_c_exchange_api__");
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (!api) throw nb::python_error();
  if (api->major != 1 || !api->describe) throw nb::import_error("liefm needs torch's DLPack exchange API, version 1");
  torch = {api,
           {keep(module.attr("float16")), keep(module.attr("bfloat16")), keep(module.attr("float32")),
            keep(module.attr("float64")), keep(module.attr("bool"))},
           keep(tensor),
           keep(module.attr("nn").attr("Parameter")),
           indexed_type.inc_ref(),
           empty_strided_cpu.inc_ref(),
           empty_large.inc_ref(),
           keep(module.attr("is_grad_enabled")),
           word("is_neg"),
           word("storage_offset"),
           word("requires_grad"),
           word("new_empty"),
           word("zero_"),
           word("to"),
           word("table"),
           word("index"),
           keep(nb::make_tuple(word("dtype"))),
           {},
           {},
           0};
  questions = watch_questions.release();
  switches = watch_switches.release();
  parallel_for = reinterpret_cast<ParallelFor>(parallel_for_address);
  launch_triton = launcher.inc_ref();
  compile_body = compiler.inc_ref();
}

}  // namespace
}  // namespace liefm

NB_MODULE(_native, m) {
  using namespace liefm;
  nb::set_leak_warnings(false);  // torch's dispatcher holds the kernels until the process ends
  m.def("connect", &connect, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
        nb::arg());
  m.def("connect_gpu", [](nb::handle empty_strided, nb::handle current_device, int device_type) {
    torch.gpu_type = device_type;
    torch.empty_strided_gpu = empty_strided.inc_ref();
    torch.current_gpu = current_device.inc_ref();
  });
  m.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const NamedSet& set : sets) names.push_back(set.name);
    return names;
  });
  m.def("choose", [](int index) {
    if (index < nothing || index >= int(sets.size())) throw nb::index_error("no such back end");
    backend = index;
  });
  bind_scan(m);
  nb::class_<Signature>(m, "Signature")
      .def(nb::init<std::vector<Shape>, std::vector<Shape>, std::vector<bool>, std::vector<int>, bool, bool>());
  nb::class_<Kernel>(m, "Kernel")
      .def(nb::init<nb::object, const std::string&, Signature>())
      .def("version", &Kernel::version)
      .def("attempt", [](Kernel& kernel, const nb::tuple& operands) { return kernel.call(operands, Source::user); })
      .def("run", [](Kernel& kernel, const nb::tuple& operands, bool checked) {
        return kernel.call(operands, checked ? Source::python : Source::dispatcher);
      });
}
