// Moves elements between any strided operand and a small packed buffer.
#pragma once
#include <cstring>

#include "layout.h"

namespace liefm {

// A place in the batch, as an index along each dimension.
struct Cursor {
  const Layout& layout;
  int64_t index[max_rank];

  Cursor(const Layout& layout, int64_t flat) : layout(layout) {
    for (int d = 0; d < layout.rank; ++d) index[d] = 0;
    advance(flat);
  }

  void advance(int64_t n) {
    int d = 0;
    for (; d < layout.rank - 1 && (n += index[d]) >= layout.sizes[d]; n /= layout.sizes[d++]) {
      index[d] = n % layout.sizes[d];
    }
    index[d] = d < layout.rank - 1 ? n : index[d] + n;
  }

  int64_t left_in_row() const { return layout.sizes[0] - index[0]; }

  int64_t offset(const View& view) const {
    int64_t total = 0;
    for (int d = 0; d < layout.rank; ++d) total += index[d] * view.strides[d];
    return total;
  }

  // Calls `visit(offset, done, n)` for each run of n elements in one row, `count` elements in all.
  template <class Visit>
  void rows(const View& view, int64_t count, Visit visit) const {
    int64_t at[max_rank], start = offset(view) - index[0] * view.strides[0], first = index[0];
    std::copy_n(index, layout.rank, at);
    for (int64_t done = 0;; first = 0) {
      const int64_t n = std::min(count - done, layout.sizes[0] - first);
      visit(start + first * view.strides[0], done, n);
      if ((done += n) == count) return;
      int d = 1;
      for (; ++at[d] == layout.sizes[d]; at[d++] = 0) start -= (layout.sizes[d] - 1) * view.strides[d];
      start += view.strides[d];
    }
  }
};

// Calls `visit` with the view's shape as constants, so that its copies compile to plain moves.
template <class Visit>
void with_shape(const View& view, Visit visit) {
  const auto matches = [&]<int Rows, int Columns>() {
    if (view.rows != Rows || view.columns != Columns) return false;
    visit(std::integral_constant<int, Rows>{}, std::integral_constant<int, Columns>{});
    return true;
  };
  const auto any = [&]<int... Shape>() {
    return (matches.template operator()<Shape / 10, Shape % 10>() || ...);
  };
  if (!any.template operator()<11, 12, 13, 14, 16, 22, 33, 44>()) visit(view.rows, view.columns);
}

template <class T>
void gather(const Cursor& cursor, const View& view, int64_t count, T* buffer) {
  const int64_t step = view.strides[0], down = view.row_stride, across = view.column_stride;
  const T* data = static_cast<const T*>(view.data);
  with_shape(view, [&](auto rows, auto columns) {
    const auto each = [&](auto copy) {
      cursor.rows(view, count, [&](int64_t offset, int64_t done, int64_t n) {
        T* to = buffer + done * rows * columns;
        for (const T* from = data + offset; n > 0; --n, from += step, to += rows * columns) copy(to, from);
      });
    };
    if (view.row_major()) {
      each([=](T* to, const T* from) { std::memcpy(to, from, rows * columns * sizeof(T)); });
    } else if (across == 1) {
      each([=](T* to, const T* from) {
        for (int r = 0; r < int(rows); ++r) std::memcpy(to + r * columns, from + r * down, columns * sizeof(T));
      });
    } else {
      each([=](T* to, const T* from) {
        for (int k = 0; k < int(rows * columns); ++k) to[k] = from[k / columns * down + k % columns * across];
      });
    }
  });
}

// Adds a buffer into `sums`, which starts at offset `origin` of a contiguous gradient.
template <class T>
void scatter_add(const Cursor& cursor, const View& view, int64_t count, const T* buffer, double* sums,
                 int64_t origin) {
  with_shape(view, [&](auto rows, auto columns) {
    cursor.rows(view, count, [&](int64_t offset, int64_t done, int64_t n) {
      const T* from = buffer + done * rows * columns;
      double* to = sums + (offset - origin);
      if (view.strides[0] != 0) {
        for (int64_t k = 0; k < n * rows * columns; ++k) to[k] += from[k];
        return;
      }
      double total[max_entries] = {};
      for (; n > 0; --n, from += rows * columns) {
        for (int k = 0; k < int(rows * columns); ++k) total[k] += from[k];
      }
      for (int k = 0; k < rows * columns; ++k) to[k] += total[k];
    });
  });
}

}  // namespace liefm
