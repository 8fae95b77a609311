// How a kernel body loads and stores one vector of elements.
#pragma once
#include "transpose.h"

namespace liefm::LIEFM_ISA {

template <class T, int Rows, int Columns, int K = Rows * Columns>
LIEFM_INLINE Pack<T, K> load(Port port, int64_t i) {
  const T* data = static_cast<const T*>(port.data);
  Pack<T, K> x;
  if (port.access == Access::uniform) {
    LIEFM_UNROLL for (int k = 0; k < K; ++k) x.at[k] = splat<T>(data[k]);
    return x;
  }
  LIEFM_UNROLL for (int k = 0; k < K; ++k) x.at[k] = read(data + i * K + k * lanes<T>);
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
  LIEFM_UNROLL for (int k = 0; k < K; ++k) write(data + k * lanes<T>, y.at[k]);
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
