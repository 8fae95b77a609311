// Runs a kernel body over a whole batch on torch's threads.
#pragma once
#include "layout.h"

namespace liefm {

// torch's `torch_parallel_for`.
using Task = void (*)(int64_t begin, int64_t end, void* context);
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, Task task, void* context);

inline ParallelFor parallel_for;  // set when the module is connected

struct Job {
  const Layout& layout;
  Version version;
  const InstructionSet& set;
  bool is_double;

  // The fewest elements that are worth a thread.
  int64_t grain() const;
};

// False if an index is out of range, which leaves the outputs unfinished. May throw std::bad_alloc.
bool run(const Job& job);

}  // namespace liefm
