#include "loop.h"

#include <map>
#include <mutex>
#include <vector>

#include "staging.h"

namespace liefm {
namespace {

constexpr int64_t chunk = 64;       // threads split the batch at whole vectors and cache lines
constexpr int64_t long_row = 64;    // shorter rows are staged several at a time
constexpr int staged_bytes = 512;   // of each entry in a staged block, so that blocks stay in L1
constexpr int64_t summed_run = 4096;  // partial sums move to float64 at least this often

// One thread's share of a summed gradient.
struct Partial {
  int64_t origin = 0;
  std::vector<double> sums;
};

struct Shared {
  const Job& job;
  std::mutex mutex;
  std::map<std::pair<int64_t, int>, Partial> partials;  // by first element and operand: a fixed order
};

template <class T>
class Worker {
 public:
  Worker(Shared& shared, int64_t begin, int64_t end)
      : shared(shared), job(shared.job), layout(job.layout), begin(begin), end(end), cursor(layout, begin) {
    for (int i = 0; i < layout.operands; ++i) {
      const View& view = layout.views[i];
      summed[i] = layout.is_summed(i);
      even[i] = layout.steps_evenly(view, view.strides[0]);
      if (summed[i]) reserve_sums(i);
    }
  }

  void run() {
    for (int64_t done = begin; done < end;) {
      const int64_t count = compute(end - done);
      done += count;
      cursor.advance(count);
    }
    for (int i = layout.inputs; i < layout.operands; ++i) {
      if (!summed[i]) continue;
      const std::lock_guard lock(shared.mutex);
      shared.partials[{begin, i}] = std::move(partials[i]);
    }
  }

 private:
  static constexpr int64_t block = staged_bytes / sizeof(T);
  Shared& shared;
  const Job& job;
  const Layout& layout;
  const int64_t begin, end, lanes = job.vector_bytes / sizeof(T), turn = lanes * job.version.ways;
  Cursor cursor;
  bool summed[max_operands], even[max_operands], staged[max_operands];
  Port ports[max_operands];
  Partial partials[max_operands];
  alignas(64) T buffers[max_operands][block * max_entries];

  // Only the slices of the outermost dimension that this worker's elements reach.
  void reserve_sums(int i) {
    const View& view = layout.views[i];
    const int outer = layout.rank - 1;
    int64_t size = view.entries();
    for (int d = 0; d < outer; ++d) size += (layout.sizes[d] - 1) * view.strides[d];
    size += (Cursor(layout, end - 1).index[outer] - cursor.index[outer]) * view.strides[outer];
    partials[i] = {cursor.index[outer] * view.strides[outer], std::vector<double>(size)};
  }

  // Whether the body can reach an operand without a copy, over elements that step evenly.
  bool reachable(int i) const {
    const View& view = layout.views[i];
    if (view.strides[0] == 0) return true;
    if (i >= layout.inputs) return !summed[i];
    return view.strides[0] == view.entries() && (view.row_major() || view.column_major());
  }

  // Computes as many of the next elements as one call of the body can, and says how many.
  int64_t compute(int64_t count) {
    const bool by_row = layout.rank == 1 || layout.sizes[0] >= long_row;
    if (by_row) count = std::min(count, cursor.left_in_row());
    const bool whole = count >= turn;
    for (int i = 0; i < layout.operands; ++i) {
      const bool overruns = !whole && (i >= layout.inputs || layout.views[i].strides[0] != 0);
      staged[i] = layout.views[i].data && (overruns || !(by_row || even[i]) || !reachable(i));
      if (staged[i]) count = std::min(count, block);
      if (summed[i]) count = std::min(count, summed_run);
    }
    if (whole) count &= -turn;
    for (int i = 0; i < layout.operands; ++i) ports[i] = open(i, count);
    job.version.body(ports, std::max(count, turn));
    for (int i = layout.inputs; i < layout.operands; ++i) close(i, count);
    return count;
  }

  size_t number_bytes(int i) const { return job.gives_mask && i >= layout.inputs ? 1 : sizeof(T); }

  void* address(int i) const {
    return static_cast<char*>(layout.views[i].data) + cursor.offset(layout.views[i]) * number_bytes(i);
  }

  Port open(int i, int64_t count) {
    const View& view = layout.views[i];
    const int entries = view.entries();
    T* buffer = buffers[i];
    if (!view.data) return {nullptr, Access::unused};
    if (staged[i]) {
      if (i < layout.inputs) {
        if (count < turn) std::fill_n(buffer, turn * entries, T(0));
        gather(cursor, view, count, buffer);
      }
      return {buffer, Access::packed};
    }
    if (view.strides[0] == 0) {
      if (summed[i]) {
        std::fill_n(buffer, lanes * entries, T(0));
      } else {
        gather(cursor, view, 1, buffer);
      }
      return {buffer, Access::uniform};
    }
    return {address(i), view.row_major() ? Access::packed : Access::transposed};
  }

  void close(int i, int64_t count) {
    const View& view = layout.views[i];
    const T* buffer = buffers[i];
    if (summed[i] && staged[i]) {
      scatter_add(cursor, view, count, buffer, partials[i].sums.data(), partials[i].origin);
    } else if (summed[i]) {
      double* to = &partials[i].sums[cursor.offset(view) - partials[i].origin];
      for (int k = 0; k < view.entries(); ++k, buffer += lanes) {
        double total = 0;
        for (int lane = 0; lane < lanes; ++lane) total += buffer[lane];
        to[k] += total;
      }
    } else if (staged[i]) {
      std::memcpy(address(i), buffer, count * view.entries() * number_bytes(i));
    }
  }
};

template <class T>
bool run_as(const Job& job, ParallelFor parallel_for) {
  const Layout& layout = job.layout;
  Shared shared{job, {}, {}};
  const Task task = [](int64_t first, int64_t last, void* context) {
    Shared& shared = *static_cast<Shared*>(context);
    Worker<T>(shared, first * chunk, std::min(last * chunk, shared.job.layout.count)).run();
  };
  const int64_t chunks = (layout.count + chunk - 1) / chunk;
  if (layout.count < 2 * job.grain()) {
    task(0, chunks, &shared);
  } else if (parallel_for(0, chunks, (job.grain() + chunk - 1) / chunk, task, &shared) != 0) {
    return false;
  }
  for (const auto& [key, partial] : shared.partials) {
    T* to = static_cast<T*>(layout.views[key.second].data) + partial.origin;
    for (size_t k = 0; k < partial.sums.size(); ++k) to[k] = T(to[k] + partial.sums[k]);
  }
  return true;
}

}  // namespace

int64_t Job::grain() const {
  // About 2 microseconds of vector instructions, counting 5 to move and transpose each entry.
  constexpr int64_t instructions = 20000;
  int64_t cost = version.operations;
  for (int i = 0; i < layout.operands; ++i) cost += 5 * layout.views[i].entries();
  return instructions * (vector_bytes / (is_double ? 8 : 4)) / cost;
}

bool run(const Job& job, ParallelFor parallel_for) {
  return job.is_double ? run_as<double>(job, parallel_for) : run_as<float>(job, parallel_for);
}

}  // namespace liefm
