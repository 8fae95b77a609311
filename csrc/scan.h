// Running products along sequences or down trees. Each lane of an elementwise body follows one run
// of nodes: a whole tree or sequence, or one chunk of a long sequence.
#pragma once
#include <nanobind/nanobind.h>

namespace liefm {

// Adds `sweep` to the module. `liefm.kernels.scan` describes its arguments.
void bind_scan(nanobind::module_& module);

}  // namespace liefm
