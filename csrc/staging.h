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

// Calls `visit(size)`, with a constant if it is one of `Usual`, so that copies compile to plain moves.
template <int... Usual, class Visit>
void with_size(int size, Visit visit) {
  if (!((size == Usual && (visit(std::integral_constant<int, Usual>{}), true)) || ...)) visit(size);
}

template <class Visit>
void with_usual_size(int size, Visit visit) {
  with_size<1, 2, 3, 4, 6, 7, 9, 12, 16>(size, visit);
}

// The offset of each entry from the start of its element.
inline void entry_offsets(const View& view, int64_t* offsets) {
  int64_t known = 1;
  offsets[0] = 0;
  for (size_t d = view.element->size(); d-- > 0; known *= (*view.element)[d]) {
    for (int64_t k = known; k < known * (*view.element)[d]; ++k) {
      offsets[k] = offsets[k - known] + view.element_strides[d];
    }
  }
}

// The table's row for each of the next elements. False if an index is out of range.
template <class Integer>
bool find_rows(const Cursor& cursor, const View& view, int64_t count, int64_t* rows) {
  bool valid = true;
  cursor.rows(view, count, [&, size = view.index.rows, step = view.strides[0]](int64_t offset, int64_t done, int64_t n) {
    const Integer* from = static_cast<const Integer*>(view.index.data) + offset;
    for (int64_t* to = rows + done; n > 0; --n, from += step) {
      int64_t row = *from;
      if (__builtin_expect(uint64_t(row) >= uint64_t(size), false)) {
        if (row < 0 && row >= -size) {
          row += size;
        } else {
          valid = false;
        }
      }
      *to++ = row;
    }
  });
  return valid;
}

// `offsets` is from `entry_offsets`, and is not read for a row-major view. `rows` is from
// `find_rows`, and is read only for a view with an index.
template <class T>
void gather(const Cursor& cursor, const View& view, const int64_t* offsets, const int64_t* rows, int64_t count,
            T* buffer) {
  const auto each = [&, step = view.strides[0]](auto entries, auto copy) {
    if (view.index.data) {
      const T* table = static_cast<const T*>(view.data);
      T* to = buffer;
      for (int64_t n = 0, end = count, apart = view.index.row_stride; n < end; ++n, to += entries) {
        copy(to, table + rows[n] * apart);
      }
      return;
    }
    cursor.rows(view, count, [&](int64_t offset, int64_t done, int64_t n) {
      const T* from = static_cast<const T*>(view.data) + offset;
      for (T* to = buffer + done * entries; n > 0; --n, from += step, to += entries) copy(to, from);
    });
  };
  if (view.row_major) {
    with_usual_size(view.entries, [&](auto entries) {
      each(entries, [=](T* to, const T* from) { std::memcpy(to, from, entries * sizeof(T)); });
    });
  } else if (view.element_strides[view.element->size() - 1] == 1) {
    with_size<2, 3, 4>(int(view.element->back()), [&, entries = view.entries](auto columns) {
      each(entries, [=](T* to, const T* from) {
        for (int k = 0; k < entries; k += columns) std::memcpy(to + k, from + offsets[k], columns * sizeof(T));
      });
    });
  } else {
    with_size<2, 3, 4, 6, 9, 16>(view.entries, [&](auto entries) {
      each(entries, [=](T* to, const T* from) {
        for (int k = 0; k < int(entries); ++k) to[k] = from[offsets[k]];
      });
    });
  }
}

// Adds a buffer into `sums`, which starts at offset `origin` of a contiguous gradient.
template <class T>
void scatter_add(const Cursor& cursor, const View& view, int64_t count, const T* buffer, double* sums,
                 int64_t origin) {
  with_usual_size(view.entries, [&](auto entries) {
    cursor.rows(view, count, [&](int64_t offset, int64_t done, int64_t n) {
      const T* __restrict from = buffer + done * entries;
      double* __restrict to = sums + (offset - origin);
      if (view.strides[0] != 0) {
        for (int64_t k = 0; k < n * entries; ++k) to[k] += from[k];
        return;
      }
      for (; n > 0; --n, from += entries) {
        for (int k = 0; k < int(entries); ++k) to[k] += from[k];
      }
    });
  });
}

// By 16 bytes at a time, which the compiler does not find for itself in so short a loop.
template <class T, class Size>
void add(T* to, const T* from, Size size) {
  typedef T Piece __attribute__((vector_size(16), aligned(sizeof(T)), may_alias));
  constexpr int width = 16 / sizeof(T);
  int k = 0;
  for (; k + width <= size; k += width) *reinterpret_cast<Piece*>(to + k) += *reinterpret_cast<const Piece*>(from + k);
  for (; k < size; ++k) to[k] += from[k];
}

// Adds each element of a buffer, in order, into its row of a table's gradient, if that is in [first, last).
template <class T>
void add_rows(const View& view, const int64_t* rows, int64_t count, const T* buffer, int64_t first, int64_t last) {
  with_usual_size(view.entries, [=, table = static_cast<T*>(view.data)](auto entries) {
    for (int64_t n = 0; n < count; ++n) {
      if (rows[n] < first || rows[n] >= last) continue;
      add(table + rows[n] * entries, buffer + n * entries, entries);
    }
  });
}

}  // namespace liefm
