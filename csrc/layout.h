// Where each operand's elements lie, after broadcasting and merging of batch dimensions.
#pragma once
#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernel.h"

namespace liefm {

constexpr int max_rank = 64;  // torch's own limit

using Shape = std::vector<int64_t>;

// An array with one item for each operand. The usual few need no allocation.
template <class T>
class PerOperand {
 public:
  explicit PerOperand(size_t count) : many(count > std::size(few) ? count : 0), items(many.empty() ? few : many.data()) {}
  PerOperand(const PerOperand&) = delete;
  operator T*() { return items; }
  operator const T*() const { return items; }

 private:
  T few[9];
  std::vector<T> many;
  T* items;
};

inline bool is_half(Number number) { return number == Number::float16 || number == Number::bfloat16; }
inline int bytes_of(Number number) {
  return number == Number::mask ? 1 : is_half(number) ? 2 : number == Number::float32 ? 4 : 8;
}

// The index of an operand `table[index]`.
struct Index {
  const void* data;  // null for any other operand
  bool is_64;
  int64_t rows, row_stride;  // the table's
};

// Strides count numbers, and batch dimension 0 is the innermost. With an index, `strides` are its.
struct View {
  Index index;
  void* data;  // null for a gradient that nobody wants
  Number number;
  const Shape* element;
  const int64_t* element_strides;
  int entries;
  bool row_major;
  int64_t strides[max_rank];

  bool column_major() const {
    return element->size() == 2 && element_strides[0] == 1 && element_strides[1] == element->front();
  }
};

struct Layout {
  const int inputs, operands;
  int rank = 0;
  int64_t count = 1;
  int64_t sizes[max_rank];
  PerOperand<View> views;

  Layout(int inputs, int outputs) : inputs(inputs), operands(inputs + outputs), views(operands) {}

  // Drops dimensions of size 1 and merges neighbours that every operand walks evenly.
  void merge() {
    int kept = 0;
    for (int d = 0; d < rank; ++d) {
      if (sizes[d] == 1) continue;
      const bool even = kept > 0 && std::all_of(&views[0], &views[0] + operands, [&](const View& v) {
        return v.strides[d] == v.strides[kept - 1] * sizes[kept - 1];
      });
      if (even) {
        sizes[kept - 1] *= sizes[d];
        continue;
      }
      for (int i = 0; i < operands; ++i) views[i].strides[kept] = views[i].strides[d];
      sizes[kept++] = sizes[d];
    }
    if (kept == 0) {
      for (int i = 0; i < operands; ++i) views[i].strides[0] = views[i].entries;
      sizes[kept++] = 1;
    }
    rank = kept;
  }

  // Whether consecutive elements of the whole batch lie `step` numbers apart.
  bool steps_evenly(const View& view, int64_t step) const {
    for (int d = 0; d < rank; step *= sizes[d++]) {
      if (view.strides[d] != step) return false;
    }
    return true;
  }

  // An output that several elements add into: the gradient of a broadcast operand.
  bool is_summed(int i) const {
    return i >= inputs && views[i].data && !views[i].index.data &&
           std::count(views[i].strides, views[i].strides + rank, 0);
  }
};

}  // namespace liefm
