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
  by_rows,     // the rows of a packed table that `Port::rows` lists (inputs of 16 bytes or more)
};

// A body reads a transposed element of more entries only from a packed copy.
constexpr int most_transposed = 16;

struct Port {
  void* data;
  Access access;
  const int64_t* rows = nullptr;
};

// Computes `count` elements, a whole number of `ways` vectors. `ports` has the inputs, then the
// outputs, then the frame.
using Body = void (*)(const Port* ports, int64_t count);

struct Version {
  Body body;
  int operations;
  int ways;  // vectors computed side by side, to hide the latency of long chains
  int frame_bytes;  // working memory, for a body too long to keep its values on the stack
  bool takes_rows;  // whether a port may be `by_rows`
};

struct Entry {
  const char* name;
  Version float32, float64;
};

enum class Number : uint8_t { float16, bfloat16, float32, float64, mask };

struct InstructionSet {
  int vector_bytes;
  const char* flags;           // for the compiler, when a body is compiled at run time
  const Entry* const* tables;  // the list and each table end with a null
  void (*widen)(Number half, const uint16_t* from, float* to, int64_t count);
  void (*narrow)(Number half, const float* from, uint16_t* to, int64_t count);
};

}  // namespace liefm
