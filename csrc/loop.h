// Runs a kernel body over a whole batch on torch's threads.
#pragma once
#include "layout.h"

namespace liefm {

// torch's `torch_parallel_for`.
using Task = void (*)(int64_t begin, int64_t end, void* context);
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, Task task, void* context);

struct Job {
  const Layout& layout;
  Version version;
  int vector_bytes;
  bool is_double;
  bool gives_mask;

  // The fewest elements that are worth a thread.
  int64_t grain() const;
};

// False if a worker ran out of memory.
bool run(const Job& job, ParallelFor parallel_for);

}  // namespace liefm
