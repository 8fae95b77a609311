// The contract between the generated kernel bodies and the code that calls them.
#pragma once
#include <cstdint>

namespace liefm {

// How a body finds one operand's elements.
enum class Access : uint8_t {
  packed,      // one after another, entries in row-major order
  transposed,  // the same, in column-major order (inputs only)
  uniform,     // an input: one element for all. A gradient: one vector of running sums an entry
  unused,      // a gradient that nobody wants
};

struct Port {
  void* data;
  Access access;
};

// Computes `count` elements, a whole number of `ways` vectors. Inputs come first in `ports`.
using Body = void (*)(const Port* ports, int64_t count);

struct Version {
  Body body;
  int operations;
  int ways;  // vectors computed side by side, to hide the latency of long chains
};

struct Entry {
  const char* name;
  Version float32, float64;
};

struct InstructionSet {
  int vector_bytes;
  const Entry* const* tables;  // the list and each table end with a null
};

}  // namespace liefm
