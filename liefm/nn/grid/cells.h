// Reads and writes a hash grid, for one point in each lane. lookup.py has the same in PyTorch.
#include <initializer_list>

#include "pieces.h"

namespace liefm::LIEFM_ISA {
namespace {

constexpr int width = lanes<float>;
constexpr int slots = 4, channels = 4;  // levels read at one time, and numbers in a table's row
constexpr float farthest = 1 << 22;     // in cells: a float has no fraction much further out

using Bits = Format<float>::Bits;
typedef int32_t Integers __attribute__((vector_size(vector_bytes)));
// Corners that are neighbours along the first axis have neighbouring rows, so one load gets both.
typedef float Pair __attribute__((vector_size(2 * channels * sizeof(float)), aligned(4), may_alias));

struct Grid {
  const float* table;  // (mask + 2, channels)
  const float* axes;   // (levels, features + 1, 3): from a point to its place, in cells
  int64_t mask, levels, features;

  // A time that is NaN must not lead outside `axes`.
  int level(float number) const { return number >= 0 && number < float(levels) ? int(number) : 0; }
  const float* axes_of(int level) const { return axes + level * (features + 1) * 3; }
};

struct Cell {
  Bits rows[4];               // the first row of each pair of corners
  Floats share[3], slope[3];  // the far corners' weight along each axis, and its derivative
};

LIEFM_INLINE Cell cell_at(const Grid& grid, const Floats* place, Bits level) {
  Cell cell;
  Bits corner[3];
  for (int a = 0; a < 3; ++a) {
    const Floats most = splat<float>(farthest), near = select(place[a] > most, most, place[a]);
    const Floats p = select(near < -most, -most, near);
    Integers whole = __builtin_convertvector(p, Integers);
    whole += __builtin_convertvector(whole, Floats) > p;  // true is -1
    const Floats f = p - __builtin_convertvector(whole, Floats);
    corner[a] = Bits(whole);
    cell.share[a] = f * f * (3.0f - 2.0f * f);
    cell.slope[a] = 6.0f * f * (1.0f - f);
  }
  for (uint32_t k = 0; k < 4; ++k) {
    const Bits mixed = (corner[1] + k % 2) * 2654435761u ^ (corner[2] + k / 2) * 805459861u ^ level * 3674653429u;
    cell.rows[k] = (corner[0] + mixed) & uint32_t(grid.mask);
  }
  return cell;
}

struct Reading {
  Floats value[channels];
  Floats gradient[3][channels];  // along each axis
};

template <bool with_gradient>
LIEFM_INLINE void read_cell(const Grid& grid, const Cell& cell, Reading& result) {
  constexpr int count = with_gradient ? 3 : 1;
  Pair edges[count][width];  // both ends of an edge along the first axis; then their derivatives
  for (int i = 0; i < width; ++i) {
    Pair at[4];
    LIEFM_UNROLL for (int k = 0; k < 4; ++k) {
      at[k] = *reinterpret_cast<const Pair*>(grid.table + channels * uint64_t(cell.rows[k][i]));
    }
    const float y = cell.share[1][i], z = cell.share[2][i];
    const Pair low_rise = at[1] - at[0], high_rise = at[3] - at[2];
    const Pair low = at[0] + y * low_rise, rise = at[2] + y * high_rise - low;
    edges[0][i] = low + z * rise;
    if constexpr (with_gradient) {
      edges[1][i] = low_rise + z * (high_rise - low_rise);
      edges[2][i] = rise;
    }
  }
  for (int a = 0; a < count; ++a) {
    Pack<float, 2 * channels> ends;
    read_pieces(reinterpret_cast<const float*>(edges[a]), ends);
    for (int c = 0; c < channels; ++c) {
      const Floats rise = ends.at[channels + c] - ends.at[c], between = ends.at[c] + cell.share[0] * rise;
      if (a == 0) result.value[c] = between;
      if constexpr (with_gradient) result.gradient[a][c] = cell.slope[a] * (a == 0 ? rise : between);
    }
  }
}

// Adds to `sums`, which is laid out as the table, the gradient for lane i's `channels` cotangents.
LIEFM_INLINE void add_to_cell(float* sums, const Cell& cell, int i, const float* g) {
  const float x = cell.share[0][i], y = cell.share[1][i], z = cell.share[2][i], rest = 1 - x;
  const Pair edge = Pair{g[0], g[1], g[2], g[3], g[0], g[1], g[2], g[3]} * Pair{rest, rest, rest, rest, x, x, x, x};
  LIEFM_UNROLL for (int k = 0; k < 4; ++k) {
    const float weight = (k % 2 ? y : 1 - y) * (k / 2 ? z : 1 - z);
    *reinterpret_cast<Pair*>(sums + channels * uint64_t(cell.rows[k][i])) += weight * edge;
  }
}

}  // namespace
}  // namespace liefm::LIEFM_ISA
