#include "scan.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <vector>

#include "loop.h"
#include "tensors.h"

namespace liefm {
namespace {

constexpr int width = 32;                // the most runs in a tile: a whole number of turns of any body
constexpr int64_t parallel_from = 1024;  // nodes in all

// The nodes of each of `rows` sequences are cut into `chunks` runs of `length`, the last maybe shorter.
struct Plan {
  Version version;
  int64_t turn, rows, nodes, chunks, length;
  std::vector<int64_t> order, parents;  // empty for a sequence
  std::vector<double> identity;
  void* data[5];

  // More would evict each other from L1, as runs often lie a multiple of 512 bytes apart.
  int64_t runs_a_tile() const { return std::max<int64_t>(turn, 16); }
  int64_t node(int64_t step) const { return order.empty() ? step : order[step]; }
  int64_t parent(int64_t node) const { return order.empty() ? node - 1 : parents[node]; }
};

// Up to `width` runs side by side, of elements with K entries.
template <class T, int K>
class Tile {
 public:
  using Block = T[width][K];

  Tile(const Plan& plan, int64_t first)
      : plan(plan), first(first), count(int(std::min(plan.runs_a_tile(), plan.rows * plan.chunks - first))) {
    std::copy_n(plan.identity.begin(), K, identity);
    for (int lane = 0; lane < count; ++lane) {
      const int64_t row = (first + lane) / plan.chunks, begin = (first + lane) % plan.chunks * plan.length;
      starts[lane] = row * plan.nodes + begin;
      lengths[lane] = std::min(plan.length, plan.nodes - begin);
      continues[lane] = begin > 0;
    }
  }

  // g, the ends of all chunks; then the results, and each run's last one. All but g may be null.
  void forward() {
    const T *g = operand(0), *ends = operand(1);
    T *results = operand(2), *lasts = operand(3);
    alignas(64) Block blocks[3] = {};
    Block *total = &blocks[0], *next = &blocks[1], &factor = blocks[2];
    for (int64_t step = 0; step < plan.length; ++step, std::swap(total, next)) {
      const int64_t node = plan.node(step), parent = plan.parent(node);
      if (parent < 0) {
        for (int lane = 0; lane < count; ++lane) {
          copy((*total)[lane], ends && continues[lane] ? ends + (first + lane - 1) * K : identity);
        }
      } else if (parent != plan.node(step - 1)) {
        gather(*total, results, parent);
      }
      gather(factor, g, node);
      prefetch(step, 1, g, results);
      call({*total, factor, *next});
      if (results) scatter(results, *next, node);
    }
    if (lasts) std::memcpy(lasts + first * K, *total, count * sizeof identity);
  }

  // g, the results, their cotangents; then for each run the cotangent that later runs send to its
  // last result, or null; then null, or where to put what each run sends to the run before it.
  // Unless that is asked for, the cotangents are overwritten: with g's gradient, or with their sums.
  void backward(bool keep_sums) {
    const T *g = operand(0), *results = operand(1), *incoming = operand(3);
    T *cotangents = operand(2), *outgoing = operand(4);
    alignas(64) Block total = {}, factor = {}, sum = {}, carried = {}, gradient = {};
    if (incoming) std::memcpy(carried, incoming + first * K, count * sizeof identity);
    for (int64_t step = plan.length - 1; step >= 0; --step) {
      const int64_t node = plan.node(step), parent = plan.parent(node);
      for (int lane = 0; lane < count; ++lane) {
        if (node >= lengths[lane]) continue;
        const T* own = cotangents + (starts[lane] + node) * K;
        add(sum[lane], own, carried[lane]);
        copy(total[lane], parent >= 0 || continues[lane] ? results + (starts[lane] + parent) * K : identity);
      }
      gather(factor, g, node);
      prefetch(step, -1, g, results, cotangents);
      call({total, factor, sum, carried, gradient});
      if (!outgoing) scatter(cotangents, keep_sums ? sum : gradient, node);
      if (step > 0 && parent != plan.node(step - 1)) hand_to(parent, carried, cotangents);
    }
    for (int lane = 0; outgoing && lane < count; ++lane) {
      if (continues[lane]) copy(outgoing + (first + lane - 1) * K, carried[lane]);
    }
  }

 private:
  const Plan& plan;
  const int64_t first;
  const int count;
  int64_t starts[width], lengths[width];
  bool continues[width];  // the run is not its sequence's first
  T identity[K];

  T* operand(int i) const { return static_cast<T*>(plan.data[i]); }

  static void copy(T* to, const T* from) { std::memcpy(to, from, K * sizeof(T)); }

  // Through a copy, so that the compiler may use vectors although the arrays could overlap.
  static void add(T* to, const T* a, const T* b) {
    T sum[K];
    for (int k = 0; k < K; ++k) sum[k] = a[k] + b[k];
    copy(to, sum);
  }

  void gather(Block& to, const T* from, int64_t node) const {
    for (int lane = 0; lane < count; ++lane) {
      if (node < lengths[lane]) copy(to[lane], from + (starts[lane] + node) * K);
    }
  }

  void scatter(T* to, const Block& from, int64_t node) const {
    for (int lane = 0; lane < count; ++lane) {
      if (node < lengths[lane]) copy(to + (starts[lane] + node) * K, from[lane]);
    }
  }

  // The hardware cannot follow so many streams. Short runs fetch the next tile, in memory's order.
  // Unless it is inlined, GCC takes this for a function with no effect, and drops the call.
  template <class... Arrays>
  [[gnu::always_inline]] void prefetch(int64_t step, int direction, Arrays*... arrays) const {
    const bool is_short = plan.length <= 64;
    const int64_t ahead = plan.node(std::clamp<int64_t>(step + 4 * direction, 0, plan.length - 1));
    const int64_t next_tile = starts[0] + count * (plan.length + (direction > 0 ? step : plan.length - 1 - step));
    for (int lane = 0; lane < count; ++lane) {
      const uintptr_t at = (is_short ? next_tile + lane : starts[lane] + ahead) * sizeof identity;
      for (size_t byte = at; byte < at + sizeof identity; byte += 64) {
        (__builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(arrays ? arrays : operand(0)) + byte)), ...);
      }
    }
  }

  // A parent that is not the next node to be visited gets its share through memory.
  void hand_to(int64_t parent, Block& share, T* cotangents) const {
    for (int lane = 0; parent >= 0 && lane < count; ++lane) {
      T* sum = cotangents + (starts[lane] + parent) * K;
      add(sum, sum, share[lane]);
    }
    std::memset(share, 0, count * sizeof identity);
  }

  void call(std::initializer_list<void*> blocks) const {
    Port ports[6] = {}, *port = ports;
    for (void* block : blocks) *port++ = {block, Access::packed};
    plan.version.body(ports, (count + plan.turn - 1) & -plan.turn);
  }
};

enum class Mode { forward, gradients, sums };

struct Sweep {
  Plan plan;
  Mode mode;
};

template <class T, int K>
void run_tiles(int64_t begin, int64_t end, void* context) {
  const auto& [plan, mode] = *static_cast<const Sweep*>(context);
  for (int64_t tile = begin; tile < end; ++tile) {
    Tile<T, K> runs(plan, tile * plan.runs_a_tile());
    mode == Mode::forward ? runs.forward() : runs.backward(mode == Mode::sums);
  }
}

template <class T>
Task task_for(size_t entries) {
  switch (entries) {
    case 4: return run_tiles<T, 4>;
    case 7: return run_tiles<T, 7>;
    case 9: return run_tiles<T, 9>;
    case 16: return run_tiles<T, 16>;
    default: throw nb::value_error("the scan is not compiled for elements of this size");
  }
}

using Addresses = std::pair<uintptr_t, uintptr_t>;  // of a `Version` and its `InstructionSet`

void sweep(Addresses body, int mode, const nb::tuple& tensors, int64_t rows, int64_t nodes, int64_t length,
           std::vector<int64_t> order, std::vector<int64_t> parents, std::vector<double> identity) {
  const Version& version = *reinterpret_cast<const Version*>(body.first);
  const int64_t chunks = (nodes + length - 1) / length;
  Sweep job{{version, 0, rows, nodes, chunks, length, std::move(order), std::move(parents), std::move(identity), {}},
            Mode(mode)};
  bool is_double = false;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].is_none()) continue;
    Tensor tensor;
    if (!torch.describe(tensors[i], tensor)) throw nb::value_error("an operand of the scan has no memory");
    job.plan.data[i] = static_cast<char*>(tensor.data) + tensor.byte_offset;
    is_double = tensor.dtype.bits == 64;
  }
  job.plan.turn = version.ways * reinterpret_cast<const InstructionSet*>(body.second)->vector_bytes / (is_double ? 8 : 4);
  const size_t entries = job.plan.identity.size();
  const Task task = is_double ? task_for<double>(entries) : task_for<float>(entries);
  const int64_t tiles = (rows * chunks - 1) / job.plan.runs_a_tile() + 1;
  if (rows * nodes < parallel_from) return task(0, tiles, &job);
  const nb::gil_scoped_release release;
  if (parallel_for(0, tiles, 1, task, &job) != 0) throw std::bad_alloc();
}

}  // namespace

void bind_scan(nb::module_& module) { module.def("sweep", &sweep); }

}  // namespace liefm
