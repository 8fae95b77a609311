// Where each operand's elements lie, after broadcasting and merging of batch dimensions.
#pragma once
#include <algorithm>
#include <cstdint>

#include "kernel.h"

namespace liefm {

constexpr int max_rank = 64;     // torch's own limit
constexpr int max_operands = 8;  // inputs, cotangents and gradients of one pass
constexpr int max_entries = 16;

// Strides count numbers, and batch dimension 0 is the innermost.
struct View {
  void* data;  // null for a gradient that nobody wants
  int rows, columns;
  int64_t row_stride, column_stride;
  int64_t strides[max_rank];

  int entries() const { return rows * columns; }
  bool row_major() const {
    return (columns == 1 || column_stride == 1) && (rows == 1 || row_stride == columns);
  }
  bool column_major() const { return rows > 1 && row_stride == 1 && column_stride == rows; }
};

struct Layout {
  int rank = 0, inputs = 0, operands = 0;
  int64_t count = 1;
  int64_t sizes[max_rank];
  View views[max_operands];

  // Drops dimensions of size 1 and merges neighbours that every operand walks evenly.
  void merge() {
    int kept = 0;
    for (int d = 0; d < rank; ++d) {
      if (sizes[d] == 1) continue;
      const bool even = kept > 0 && std::all_of(views, views + operands, [&](const View& v) {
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
      for (int i = 0; i < operands; ++i) views[i].strides[0] = views[i].entries();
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
    return i >= inputs && views[i].data && std::count(views[i].strides, views[i].strides + rank, 0);
  }
};

}  // namespace liefm
