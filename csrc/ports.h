// How a kernel body loads and stores one vector of elements.
#pragma once
#include "pieces.h"

namespace liefm::LIEFM_ISA {

// Prebuilt bodies get a table's rows in a buffer, since more ways to load would slow every install.
#if defined(LIEFM_TAKES_ROWS)
constexpr bool takes_rows = true;
#else
constexpr bool takes_rows = false;
#endif

// The hardware's own prefetcher falls behind a loop that spends long between its accesses.
template <int K, bool Write>
LIEFM_INLINE void prefetch(const void* data) {
  if (K > 64) return;
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(data) + (K > 16 ? 2 * K * vector_bytes : 2048);
  LIEFM_UNROLL for (int b = 0; b < K * vector_bytes; b += 64) {
    __builtin_prefetch(reinterpret_cast<void*>(ahead + b), Write);
  }
}

// Where whole vectors transpose in fewer instructions than pieces do, or pieces do not fit.
template <class T, int K>
constexpr bool by_vectors = K < 4 || K == 9 || (vector_bytes == 64 && K <= 16 && 144 % K == 0);

template <class T, int Rows, int Columns, int K = Rows * Columns>
LIEFM_INLINE void load_into(Port port, int64_t i, Pack<T, K>& x) {
  const T* data = static_cast<const T*>(port.data);
  if (port.access == Access::uniform) {
    LIEFM_UNROLL for (int k = 0; k < K; ++k) x.at[k] = splat<T>(data[k]);
    return;
  }
  if constexpr (takes_rows && K >= piece<T>) {
    if (port.access == Access::by_rows) {
      const T* elements[lanes<T>];
      LIEFM_UNROLL for (int n = 0; n < lanes<T>; ++n) elements[n] = data + port.rows[i + n] * K;
      return read_elements([&](int n) __attribute__((always_inline)) { return elements[n]; }, x);
    }
  }
  if constexpr (by_vectors<T, K>) {
    LIEFM_UNROLL for (int k = 0; k < K; ++k) x.at[k] = read(data + i * K + k * lanes<T>);
    x = transpose<T, K, true>(x);
  } else {
    read_pieces(data + i * K, x);
  }
  prefetch<K, false>(data + i * K);
  if constexpr (Rows > 1 && K <= most_transposed) {
    if (__builtin_expect(port.access == Access::packed, true)) return;
    const Pack<T, K> y = x;
    LIEFM_UNROLL for (int k = 0; k < K; ++k) x.at[k] = y.at[k % Columns * Rows + k / Columns];
  }
}

template <class T, int Rows, int Columns, int K = Rows * Columns>
LIEFM_INLINE Pack<T, K> load(Port port, int64_t i) {
  Pack<T, K> x;
  load_into<T, Rows, Columns>(port, i, x);
  return x;
}

template <class T, int K>
LIEFM_INLINE void store(Port port, int64_t i, const Pack<T, K>& x) {
  T* data = static_cast<T*>(port.data) + i * K;
  prefetch<K, true>(data);
  if constexpr (by_vectors<T, K>) {
    const Pack<T, K> y = transpose<T, K, false>(x);
    LIEFM_UNROLL for (int k = 0; k < K; ++k) write(data + k * lanes<T>, y.at[k]);
  } else {
    write_pieces(data, x);
  }
}

template <class T, int K>
LIEFM_INLINE void store_mask(Port port, int64_t i, const Pack<T, K>& x) {
  typedef int8_t Bytes __attribute__((vector_size(lanes<T>)));
  const Bytes bytes = __builtin_convertvector((x.at[0] > 0) & 1, Bytes);
  __builtin_memcpy(static_cast<int8_t*>(port.data) + i, &bytes, sizeof bytes);
}

template <class T, int K>
LIEFM_INLINE void store_gradient(Port port, int64_t i, const Pack<T, K>& x) {
  if (port.access == Access::packed) {
    store<T, K>(port, i, x);
  } else if (port.access == Access::uniform) {
    T* sums = static_cast<T*>(port.data);
    LIEFM_UNROLL for (int k = 0; k < K; ++k) write(sums + k * lanes<T>, read(sums + k * lanes<T>) + x.at[k]);
  }
}

}  // namespace liefm::LIEFM_ISA
