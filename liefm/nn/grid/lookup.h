// The grid's lookup and its gradients, for points that each have their own levels.
// It follows cells.h.

namespace liefm::LIEFM_ISA {
namespace {

struct Lookup {
  Grid grid;
  const float* points;  // (count, features)
  const float* levels;  // (count or 1, slots)
  int64_t count, levels_apart;

  int level(int64_t point, int slot) const { return grid.level(levels[point * levels_apart + slot]); }

  // Calls `visit(first, filled, slot, cell)` for each vector of points and each slot.
  template <class Visit>
  LIEFM_INLINE void each_cell(Visit visit) const {
    for (int64_t first = 0; first < count; first += width) {
      const int filled = count - first < width ? int(count - first) : width;
      Floats places[slots][3] = {};
      Bits numbers[slots] = {};
      for (int i = 0; i < filled; ++i) {
        const float* x = points + (first + i) * grid.features;
        for (int slot = 0; slot < slots; ++slot) {
          const float* axes = grid.axes_of(numbers[slot][i] = level(first + i, slot));
          float sums[3];
          LIEFM_UNROLL for (int a = 0; a < 3; ++a) sums[a] = axes[3 * grid.features + a];
          for (int f = 0; f < grid.features; ++f) {
            LIEFM_UNROLL for (int a = 0; a < 3; ++a) sums[a] += x[f] * axes[3 * f + a];
          }
          LIEFM_UNROLL for (int a = 0; a < 3; ++a) places[slot][a][i] = sums[a];
        }
      }
      for (int slot = 0; slot < slots; ++slot) visit(first, filled, slot, cell_at(grid, places[slot], numbers[slot]));
    }
  }
};

}  // namespace

// `values` is (count, slots, channels).
extern "C" void liefm_look_up(const Lookup* lookup, float* values) {
  lookup->each_cell([&](int64_t first, int filled, int slot, const Cell& cell) {
    Reading reading;
    read_cell<false>(lookup->grid, cell, reading);
    for (int i = 0; i < filled; ++i) {
      for (int c = 0; c < channels; ++c) values[((first + i) * slots + slot) * channels + c] = reading.value[c][i];
    }
  });
}

// Adds to the gradients of the table and of the points. Either may be null.
// One thread does it all, so that the sums are always in the same order.
extern "C" void liefm_look_back(const Lookup* lookup, const float* cotangents, float* of_table, float* of_points) {
  const Grid& grid = lookup->grid;
  lookup->each_cell([&](int64_t first, int filled, int slot, const Cell& cell) {
    Reading reading = {};
    if (of_points) read_cell<true>(grid, cell, reading);
    for (int i = 0; i < filled; ++i) {
      const float* g = cotangents + ((first + i) * slots + slot) * channels;
      if (of_table) add_to_cell(of_table, cell, i, g);
      if (!of_points) continue;
      const float* axes = grid.axes_of(lookup->level(first + i, slot));
      for (int a = 0; a < 3; ++a) {
        float along = 0;
        for (int c = 0; c < channels; ++c) along += g[c] * reading.gradient[a][c][i];
        for (int f = 0; f < grid.features; ++f) of_points[(first + i) * grid.features + f] += along * axes[3 * f + a];
      }
    }
  });
}

}  // namespace liefm::LIEFM_ISA
