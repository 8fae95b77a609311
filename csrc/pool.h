// Memory for large outputs. A fresh block costs more in page faults than most kernels do in all,
// so a few freed ones are kept for the next call. The system may take their pages back at any time.
#pragma once
#include <sys/mman.h>

#include <cstdint>
#include <mutex>
#include <new>
#include <vector>

namespace liefm {

// Huge pages make the page faults of a first write 512 times rarer.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  madvise(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(data) & -4096), bytes, MADV_HUGEPAGE);
#endif
}

struct Block {
  void* data;
  size_t bytes;
};

class Pool {
 public:
  static constexpr size_t huge_page = 2 << 20;
  static constexpr size_t smallest = 2 * huge_page;  // malloc reuses smaller blocks by itself
  static constexpr size_t capacity = 256 << 20;

  // It is never destroyed, as tensors may outlive every static object.
  static Pool& instance() {
    static Pool* pool = new Pool;
    return *pool;
  }

  Block take(size_t bytes) {
    bytes = (bytes + huge_page - 1) & -huge_page;
    // Nobody waits for the lock, which a fork may have left held for ever.
    if (const std::unique_lock lock(mutex, std::try_to_lock); lock) {
      for (size_t i = idle.size(); i-- > 0;) {
        const Block block = idle[i];
        if (block.bytes != bytes) continue;
        remove(i);
        return block;
      }
    }
    return map(bytes);
  }

  void give_back(Block block) {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock || madvise(block.data, block.bytes, MADV_FREE) != 0) {
      munmap(block.data, block.bytes);
      return;
    }
    for (idle_bytes += block.bytes; idle_bytes > capacity; remove(0)) munmap(idle[0].data, idle[0].bytes);
    idle.push_back(block);
  }

 private:
  std::mutex mutex;
  std::vector<Block> idle;  // oldest first
  size_t idle_bytes = 0;

  Pool() { idle.reserve(capacity / smallest); }

  void remove(size_t i) {
    idle_bytes -= idle[i].bytes;
    idle.erase(idle.begin() + i);
  }

  static Block map(size_t bytes) {
    void* mapped = mmap(nullptr, bytes + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    char* start = static_cast<char*>(mapped);
    const size_t skipped = -reinterpret_cast<uintptr_t>(start) % huge_page;
    if (skipped) munmap(start, skipped);
    munmap(start + skipped + bytes, huge_page - skipped);
    prefer_huge_pages(start + skipped, bytes);
    return {start + skipped, bytes};
  }
};

}  // namespace liefm
