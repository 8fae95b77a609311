// The compiled instruction sets that this processor can run.
#pragma once
#include <cstring>
#include <string>
#include <vector>

#include "kernel.h"

namespace liefm {

namespace baseline { extern const InstructionSet instruction_set; }
namespace avx2 { extern const InstructionSet instruction_set; }
namespace avx512 { extern const InstructionSet instruction_set; }

struct NamedSet {
  std::string name;
  const InstructionSet* set;
};

// Fastest first.
inline std::vector<NamedSet> supported_sets() {
  std::vector<NamedSet> sets;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
      sets.push_back({"avx512", &avx512::instruction_set});
    }
    sets.push_back({"avx2", &avx2::instruction_set});
  }
#endif
  sets.push_back({"baseline", &baseline::instruction_set});
  return sets;
}

inline const Entry* find_entry(const InstructionSet& set, const char* name) {
  for (const Entry* const* table = set.tables; *table; ++table) {
    for (const Entry* entry = *table; entry->name; ++entry) {
      if (std::strcmp(entry->name, name) == 0) return entry;
    }
  }
  return nullptr;
}

}  // namespace liefm
