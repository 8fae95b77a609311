#include "loop.h"

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "staging.h"

namespace liefm {
namespace {

constexpr int64_t chunk = 64;       // threads split the batch at whole vectors and cache lines
constexpr int64_t long_row = 64;    // shorter rows are staged several at a time
constexpr int staged_bytes = 512;   // of each entry in a staged block, so that blocks stay in L1
constexpr int staged_total = 32768;  // blocks of large elements shrink towards this
constexpr int64_t summed_run = 4096;  // partial sums move to float64 at least this often

// One thread's share of a summed gradient.
struct Partial {
  int64_t origin = 0;
  std::vector<double> sums;
};

// A table's gradient is added up in the batch's order, so that it does not depend on the threads.
// If there are several, each element's term and row wait here until all have been computed.
struct Terms {
  const View* view;
  int64_t count;
  std::unique_ptr<int64_t[]> rows;
  std::unique_ptr<char[]> values;
};

struct Shared {
  const Job& job;
  std::mutex mutex;
  std::map<std::pair<int64_t, int>, Partial> partials;  // by first element and operand: a fixed order
  std::map<int, Terms> terms;                           // by operand
  std::atomic<bool> out_of_range;
};

// One thread's hold on one operand.
struct Channel {
  bool summed, even, staged;
  void* buffer;
  int64_t *offsets, *rows;
  Partial partial;
  Terms* terms;
};

template <class T>
class Worker {
 public:
  Worker(Shared& shared, int64_t begin, int64_t end)
      : shared(shared), job(shared.job), layout(job.layout), begin(begin), end(end), cursor(layout, begin) {
    int64_t entries = 0, largest = 0;
    for (int i = 0; i < layout.operands; ++i) {
      entries += layout.views[i].entries;
      largest = std::max<int64_t>(largest, layout.views[i].entries);
    }
    while (block > turn && (block * entries * int64_t(sizeof(T)) > staged_total || block >= 2 * (end - begin))) block /= 2;
    reserve(job.version.frame_bytes + block * (entries * sizeof(T) + largest * 2 + 8 * layout.inputs) + 8 * entries +
            64 * (layout.operands + layout.inputs + 3));
    ports[layout.operands] = {take(job.version.frame_bytes), Access::packed};
    halves = static_cast<uint16_t*>(take(block * largest * 2));
    for (int i = 0; i < layout.operands; ++i) {
      const View& view = layout.views[i];
      Channel& channel = channels[i];
      channel.summed = layout.is_summed(i);
      channel.even = layout.steps_evenly(view, view.strides[0]);
      channel.buffer = take(view.entries * (block * sizeof(T) + 8));
      channel.offsets = reinterpret_cast<int64_t*>(static_cast<T*>(channel.buffer) + view.entries * block);
      if (!view.row_major) entry_offsets(view, channel.offsets);
      if (channel.summed) reserve_sums(i);
      channel.rows = nullptr;
      if (!view.index.data) continue;
      channel.rows = i < layout.inputs ? static_cast<int64_t*>(take(8 * block)) : channels[i - layout.inputs].rows;
      channel.terms = i >= layout.inputs && end - begin < layout.count ? reserve_terms(i) : nullptr;
    }
  }

  void run() {
    while (done < end) {
      const int64_t count = compute(end - done);
      if (count == 0) return shared.out_of_range.store(true);
      done += count;
      cursor.advance(count);
    }
    for (int i = layout.inputs; i < layout.operands; ++i) {
      if (!channels[i].summed) continue;
      const std::lock_guard lock(shared.mutex);
      shared.partials[{begin, i}] = std::move(channels[i].partial);
    }
  }

 private:
  Shared& shared;
  const Job& job;
  const Layout& layout;
  const int64_t begin, end, lanes = job.set.vector_bytes / sizeof(T), turn = lanes * job.version.ways;
  int64_t block = staged_bytes / sizeof(T), done = begin;
  Cursor cursor;
  PerOperand<Channel> channels{size_t(layout.operands)};
  PerOperand<Port> ports{size_t(layout.operands + 1)};
  uint16_t* halves;  // where half-precision numbers are gathered, to be widened

  // All buffers are cut from one piece of memory, which is on the stack if it fits.
  char on_stack[3 * staged_total / 2], *vacant = on_stack;
  std::unique_ptr<char[]> on_heap;

  void reserve(size_t bytes) {
    if (bytes > sizeof on_stack) on_heap.reset(vacant = new char[bytes]);
  }

  void* take(size_t bytes) {
    char* start = vacant + -reinterpret_cast<uintptr_t>(vacant) % 64;
    vacant = start + bytes;
    return start;
  }

  // Only the slices of the outermost dimension that this worker's elements reach.
  void reserve_sums(int i) {
    const View& view = layout.views[i];
    const int outer = layout.rank - 1;
    int64_t size = view.entries;
    for (int d = 0; d < outer; ++d) size += (layout.sizes[d] - 1) * view.strides[d];
    size += (Cursor(layout, end - 1).index[outer] - cursor.index[outer]) * view.strides[outer];
    channels[i].partial = {cursor.index[outer] * view.strides[outer], std::vector<double>(size)};
  }

  Terms* reserve_terms(int i) {
    const std::lock_guard lock(shared.mutex);
    Terms& terms = shared.terms[i];
    if (!terms.view) {
      terms.rows.reset(new int64_t[layout.count]);
      terms.values.reset(new char[layout.count * layout.views[i].entries * sizeof(T)]);
      terms.count = layout.count;
      terms.view = &layout.views[i];
    }
    return &terms;
  }

  // Whether the body can reach an operand without a copy, over elements that step evenly.
  bool reachable(int i) const {
    const View& view = layout.views[i];
    if (view.index.data) {
      return i < layout.inputs && job.version.takes_rows && !is_half(view.number) && view.row_major &&
             view.index.row_stride == view.entries && view.entries * sizeof(T) >= 16;
    }
    if (view.strides[0] == 0) return true;
    if (is_half(view.number)) return false;
    if (i >= layout.inputs) return !channels[i].summed;
    return view.strides[0] == view.entries &&
           (view.row_major || (view.column_major() && view.entries <= most_transposed));
  }

  // Computes as many of the next elements as one call of the body can, and says how many.
  // That is none if an index is out of range.
  int64_t compute(int64_t count) {
    const bool by_row = layout.rank == 1 || layout.sizes[0] >= long_row;
    if (by_row) count = std::min(count, cursor.left_in_row());
    const bool whole = count >= turn;
    for (int i = 0; i < layout.operands; ++i) {
      Channel& channel = channels[i];
      const bool overruns = !whole && (i >= layout.inputs || layout.views[i].strides[0] != 0 || channel.rows);
      channel.staged = layout.views[i].data && (overruns || !(by_row || channel.even) || !reachable(i));
      if (channel.staged || channel.rows) count = std::min(count, block);
      if (channel.summed) count = std::min(count, summed_run);
    }
    if (whole) count &= -turn;
    for (int i = 0; i < layout.inputs; ++i) {
      const View& view = layout.views[i];
      const auto find = view.index.is_64 ? find_rows<int64_t> : find_rows<int32_t>;
      if (view.index.data && !find(cursor, view, count, channels[i].rows)) return 0;
    }
    for (int i = 0; i < layout.operands; ++i) ports[i] = open(i, count);
    job.version.body(ports, std::max(count, turn));
    for (int i = layout.inputs; i < layout.operands; ++i) close(i, count);
    return count;
  }

  void* address(const View& view) const {
    return static_cast<char*>(view.data) + cursor.offset(view) * bytes_of(view.number);
  }

  // Packs the next elements of an input into its buffer, in the body's precision.
  void fetch(int i, int64_t count) {
    const View& view = layout.views[i];
    const Channel& channel = channels[i];
    const auto gather_into = [&](auto* buffer) { gather(cursor, view, channel.offsets, channel.rows, count, buffer); };
    if (!is_half(view.number)) return gather_into(static_cast<T*>(channel.buffer));
    const bool packed = !view.index.data && view.row_major && view.strides[0] == view.entries &&
                        (channel.even || count <= cursor.left_in_row());
    if (!packed) gather_into(halves);
    job.set.widen(view.number, packed ? static_cast<uint16_t*>(address(view)) : halves,
                  static_cast<float*>(channel.buffer), count * view.entries);
  }

  Port open(int i, int64_t count) {
    const View& view = layout.views[i];
    T* buffer = static_cast<T*>(channels[i].buffer);
    if (!view.data) return {nullptr, Access::unused};
    if (channels[i].staged) {
      if (i < layout.inputs) {
        if (count < turn) std::fill_n(buffer, turn * view.entries, T(0));
        fetch(i, count);
      }
      return {buffer, Access::packed};
    }
    if (view.index.data) return {view.data, Access::by_rows, channels[i].rows};
    if (view.strides[0] == 0) {
      if (channels[i].summed) {
        std::fill_n(buffer, lanes * view.entries, T(0));
      } else {
        fetch(i, 1);
      }
      return {buffer, Access::uniform};
    }
    return {address(view), view.row_major ? Access::packed : Access::transposed};
  }

  void close(int i, int64_t count) {
    const View& view = layout.views[i];
    Channel& channel = channels[i];
    const T* buffer = static_cast<T*>(channel.buffer);
    if (view.index.data && channel.terms) {
      std::copy_n(channel.rows, count, &channel.terms->rows[done]);
      std::memcpy(&channel.terms->values[done * view.entries * sizeof(T)], buffer, count * view.entries * sizeof(T));
    } else if (view.index.data) {
      add_rows(view, channel.rows, count, buffer, 0, view.index.rows);
    } else if (channel.summed && channel.staged) {
      scatter_add(cursor, view, count, buffer, channel.partial.sums.data(), channel.partial.origin);
    } else if (channel.summed) {
      double* to = &channel.partial.sums[cursor.offset(view) - channel.partial.origin];
      for (int k = 0; k < view.entries; ++k, buffer += lanes) {
        double total = 0;
        for (int lane = 0; lane < lanes; ++lane) total += buffer[lane];
        to[k] += total;
      }
    } else if (channel.staged && is_half(view.number)) {
      job.set.narrow(view.number, static_cast<float*>(channel.buffer), static_cast<uint16_t*>(address(view)),
                     count * view.entries);
    } else if (channel.staged) {
      std::memcpy(address(view), buffer, count * view.entries * bytes_of(view.number));
    }
  }
};

template <class T>
bool run_as(const Job& job) {
  const Layout& layout = job.layout;
  Shared shared{job, {}, {}, {}, {}};
  const Task task = [](int64_t first, int64_t last, void* context) {
    Shared& shared = *static_cast<Shared*>(context);
    Worker<T>(shared, first * chunk, std::min(last * chunk, shared.job.layout.count)).run();
  };
  const int64_t chunks = (layout.count + chunk - 1) / chunk;
  if (layout.count < 2 * job.grain()) {
    task(0, chunks, &shared);
  } else if (parallel_for(0, chunks, (job.grain() + chunk - 1) / chunk, task, &shared) != 0) {
    throw std::bad_alloc();
  }
  if (shared.out_of_range) return false;
  for (auto& [i, terms] : shared.terms) {
    const Task add_own_rows = [](int64_t first, int64_t last, void* context) {
      const Terms& terms = *static_cast<Terms*>(context);
      add_rows(*terms.view, terms.rows.get(), terms.count, reinterpret_cast<const T*>(terms.values.get()), first, last);
    };
    parallel_for(0, terms.view->index.rows, chunk, add_own_rows, &terms);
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
  for (int i = 0; i < layout.operands; ++i) cost += 5 * layout.views[i].entries;
  return std::max(chunk, instructions * (set.vector_bytes / (is_double ? 8 : 4)) / cost);
}

bool run(const Job& job) {
  return job.is_double ? run_as<double>(job) : run_as<float>(job);
}

}  // namespace liefm
