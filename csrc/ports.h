// How a kernel body loads and stores one vector of elements.
#pragma once
#include "transpose.h"

namespace liefm::LIEFM_ISA {

// The hardware's own prefetcher falls behind a loop that spends long between its accesses.
template <int K, bool Write>
LIEFM_INLINE void prefetch(const void* data) {
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(data) + 2048;
  LIEFM_UNROLL for (int b = 0; b < K * vector_bytes; b += 64) {
    __builtin_prefetch(reinterpret_cast<void*>(ahead + b), Write);
  }
}

template <class T, int Rows, int Columns, int K = Rows * Columns>
LIEFM_INLINE Pack<T, K> load(Port port, int64_t i) {
  const T* data = static_cast<const T*>(port.data);
  Pack<T, K> x;
  if (port.access == Access::uniform) {
    LIEFM_UNROLL for (int k = 0; k < K; ++k) x.at[k] = splat<T>(data[k]);
    return x;
  }
  LIEFM_UNROLL for (int k = 0; k < K; ++k) x.at[k] = read(data + i * K + k * lanes<T>);
  prefetch<K, false>(data + i * K);
  x = transpose<T, K, true>(x);
  if (Rows == 1 || __builtin_expect(port.access == Access::packed, true)) return x;
  Pack<T, K> y;
  LIEFM_UNROLL for (int k = 0; k < K; ++k) y.at[k] = x.at[k % Columns * Rows + k / Columns];
  return y;
}

template <class T, int K>
LIEFM_INLINE void store(Port port, int64_t i, const Pack<T, K>& x) {
  const Pack<T, K> y = transpose<T, K, false>(x);
  T* data = static_cast<T*>(port.data) + i * K;
  prefetch<K, true>(data);
  LIEFM_UNROLL for (int k = 0; k < K; ++k) write(data + k * lanes<T>, y.at[k]);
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
