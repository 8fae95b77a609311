// Carries a block of points through all the steps of a solver while it stays in cache.
// It follows cells.h and layers.h.

namespace liefm::LIEFM_ISA {
namespace {

// A stage is one call of the network. Its time has become a bias and a window of levels.
struct Network {
  Grid grid;
  const float *offset, *slope;  // these standardise the features
  const Layer* layers;
  const float *first_biases, *windows;  // (stages, hidden) and (stages, 2, slots): levels, then weights
  int64_t depth, hidden;
};

struct Call {
  int64_t tangents;    // how many derivatives it takes
  int64_t outputs_at;  // in `memory`
};

// What lies between the network's calls is compiled apart, in pieces that work on one vector's
// `memory`. That starts with the numbers that a step carries on, its length, and the constants.
struct Solver {
  void (*piece)(int64_t index, Floats* memory);
  const Call* each_call;
  const float *lengths, *constants;
  int64_t steps, calls, carried, constant_count, features_at, memory_size;
};

struct Job {
  Network network;
  Solver solver;
  float* states;     // (count, size), moved in place
  float* integrals;  // (steps, count), or null: the last carried number after each step
  int64_t count, size;
  int64_t out_of_memory;
};

// Where points lie among a level's cells or, without the `origin`, how they move there.
LIEFM_INLINE void project(const Grid& grid, int level, const Floats* x, bool origin, Floats* place) {
  const float* axes = grid.axes_of(level);
  for (int a = 0; a < 3; ++a) {
    Floats sum = splat<float>(origin ? axes[3 * grid.features + a] : 0.0f);
    for (int f = 0; f < grid.features; ++f) sum += x[f] * axes[3 * f + a];
    place[a] = sum;
  }
}

// `Ways` vectors of points.
template <int Ways>
class Block {
 public:
  static int64_t vectors_needed(const Job& job) {
    return Ways * (job.solver.memory_size + (job.network.depth + 1) * widest(job));
  }

  Block(const Job& job, Floats* room)
      : job(job), network(job.network), grid(network.grid), solver(job.solver), memories(room),
        activations(memories + Ways * solver.memory_size), slopes(activations + 2 * Ways * widest(job)) {}

  void solve(int64_t first, int64_t count) {
    for (int w = 0; w < Ways; ++w) {
      for (int64_t k = 0; k < solver.carried; ++k) memory(w)[k] = Floats{};
      for (int64_t k = 0; k < solver.constant_count; ++k) memory(w)[solver.carried + 1 + k] = splat<float>(solver.constants[k]);
    }
    for (int64_t i = 0; i < Ways * width; ++i) {  // spare lanes repeat the first point
      for (int64_t k = 0; k < job.size; ++k) number(i, k) = job.states[(first + (i < count ? i : 0)) * job.size + k];
    }
    for (int64_t step = 0; step < solver.steps; ++step) {
      for (int w = 0; w < Ways; ++w) memory(w)[solver.carried] = splat<float>(solver.lengths[step]);
      for (int64_t call = 0; call <= solver.calls; ++call) {
        for (int w = 0; w < Ways; ++w) solver.piece(call, memory(w));
        if (call < solver.calls) evaluate(step * solver.calls + call, solver.each_call[call]);
      }
      for (int64_t i = 0; i < count && job.integrals; ++i) job.integrals[step * job.count + first + i] = number(i, solver.carried - 1);
    }
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t k = 0; k < job.size; ++k) job.states[(first + i) * job.size + k] = number(i, k);
    }
  }

 private:
  const Job& job;
  const Network& network;
  const Grid& grid;
  const Solver& solver;
  Floats *memories, *activations, *slopes;
  Reading readings[Ways][slots];

  static int64_t widest(const Job& job) {
    const Network& network = job.network;
    return network.hidden + network.layers[0].inputs + network.layers[network.depth - 1].outputs;
  }

  Floats* memory(int way) const { return memories + way * solver.memory_size; }
  float& number(int64_t point, int64_t k) const { return reinterpret_cast<float*>(memory(int(point / width)) + k)[point % width]; }

  // Pass 0 gives the network's values, and each later one its derivative along a tangent.
  void evaluate(int64_t stage, Call call) {
    const auto [tangents, outputs_at] = call;
    const int64_t outputs = network.layers[network.depth - 1].outputs, size = Ways * network.hidden;
    for (int64_t pass = 0; pass <= tangents; ++pass) {
      Floats *x = activations, *y = activations + Ways * widest(job);
      embed(network.windows + stage * 2 * slots, pass, tangents > 0, x);
      for (int64_t l = 0; l < network.depth; ++l) {
        const float* bias = l ? network.layers[l].bias : network.first_biases + stage * network.hidden;
        multiply<Ways>(network.layers[l], pass ? nullptr : bias, x, y);
        if (l + 1 == network.depth) break;
        Floats* kept = slopes + l * size;
        pass ? scale(y, kept, x, size) : activate(y, x, tangents ? kept : nullptr, size);
      }
      for (int w = 0; w < Ways; ++w) {
        for (int64_t o = 0; o < outputs; ++o) memory(w)[outputs_at + pass * outputs + o] = y[o * Ways + w];
      }
    }
  }

  void embed(const float* window, int64_t pass, bool with_gradient, Floats* h) {
    for (int w = 0; w < Ways; ++w) {
      const Floats* x = memory(w) + solver.features_at + pass * grid.features;
      for (int f = 0; f < grid.features; ++f) h[f * Ways + w] = x[f] * network.slope[f] + (pass ? 0.0f : network.offset[f]);
      for (int slot = 0; slot < slots; ++slot) {
        const int level = grid.level(window[slot]);
        Reading& reading = readings[w][slot];
        Floats place[3];
        project(grid, level, x, pass == 0, place);
        if (pass == 0) {
          const Cell cell = cell_at(grid, place, Bits{} + uint32_t(level));
          with_gradient ? read_cell<true>(grid, cell, reading) : read_cell<false>(grid, cell, reading);
        }
        for (int c = 0; c < channels; ++c) {
          const auto& g = reading.gradient;
          const Floats value = pass ? g[0][c] * place[0] + g[1][c] * place[1] + g[2][c] * place[2] : reading.value[c];
          h[(grid.features + slot * channels + c) * Ways + w] = value * window[slots + slot];
        }
      }
    }
  }
};

void solve_vectors(int64_t begin, int64_t end, void* context) {
  Job& job = *static_cast<Job*>(context);
  const Room room(Block<most_ways>::vectors_needed(job), job.out_of_memory);
  if (!room.start) return;
  for (int64_t vector = begin; vector < end;) {
    const int ways = end - vector >= most_ways ? most_ways : 1;
    const int64_t first = vector * width, left = job.count - first, count = left < ways * width ? left : ways * width;
    ways == 1 ? Block<1>(job, room.start).solve(first, count) : Block<most_ways>(job, room.start).solve(first, count);
    vector += ways;
  }
}

}  // namespace

// The result is 0, unless memory ran out.
extern "C" int liefm_solve(Job* job, ParallelFor parallel_for) {
  return parallel_for(0, (job->count + width - 1) / width, 1, solve_vectors, job) || job->out_of_memory;
}

}  // namespace liefm::LIEFM_ISA
