// Transposes elements of any size from 4 entries up, 16 bytes of each element at a time.
// Loads and stores move those pieces between the parts of a vector, which spares the slow shuffles.
#pragma once
#include "transpose.h"

namespace liefm::LIEFM_ISA {

// The entries in a piece.
template <class T>
constexpr int piece = 16 / sizeof(T);

// The vector whose q-th piece is at `place(q)`.
template <class T, class Place>
LIEFM_INLINE Vec<T> join_pieces(Place place) {
#if defined(__AVX2__)
  const auto at = [&](int q) { return _mm_loadu_ps(reinterpret_cast<const float*>(place(q))); };
#endif
#if defined(__AVX512F__)
  const __m512 half = _mm512_insertf32x4(_mm512_maskz_broadcast_f32x4(0xffff, at(0)), at(1), 1);
  return Vec<T>(_mm512_insertf32x4(_mm512_insertf32x4(half, at(2), 2), at(3), 3));
#elif defined(__AVX2__)
  return Vec<T>(_mm256_insertf128_ps(_mm256_castps128_ps256(at(0)), at(1), 1));
#else
  return read(place(0));
#endif
}

template <class T>
LIEFM_INLINE void part_pieces(T* to, [[maybe_unused]] int apart, Vec<T> v) {
#if defined(__AVX2__)
  const auto put = [&](int q, __m128 x) { _mm_storeu_ps(reinterpret_cast<float*>(to + q * apart), x); };
#endif
#if defined(__AVX512F__)
  put(0, _mm512_maskz_extractf32x4_ps(0xf, __m512(v), 0));
  put(1, _mm512_maskz_extractf32x4_ps(0xf, __m512(v), 1));
  put(2, _mm512_maskz_extractf32x4_ps(0xf, __m512(v), 2));
  put(3, _mm512_maskz_extractf32x4_ps(0xf, __m512(v), 3));
#elif defined(__AVX2__)
  put(0, _mm256_castps256_ps128(__m256(v)));
  put(1, _mm256_extractf128_ps(__m256(v), 1));
#else
  write(to, v);
#endif
}

// Within each piece, alternates the entries of two vectors: their first halves, or their second.
template <int W, int P, int Half>
struct Zip {
  static constexpr int lane(int i) { return i % 2 * W + i / P * P + Half * P / 2 + i % P / 2; }
};

// Transposes the square that P vectors hold in each of their pieces.
template <class T, int P = piece<T>>
LIEFM_INLINE Pack<T, P> transpose_pieces(Pack<T, P> x) {
  LIEFM_UNROLL for (int width = 1; width < P; width *= 2) {
    const Pack<T, P> y = x;
    LIEFM_UNROLL for (int j = 0; j < P / 2; ++j) {
      x.at[2 * j] = shuffle<T, Zip<lanes<T>, P, 0>>(y.at[j], y.at[j + P / 2]);
      x.at[2 * j + 1] = shuffle<T, Zip<lanes<T>, P, 1>>(y.at[j], y.at[j + P / 2]);
    }
  }
  return x;
}

// Calls `visit` with the first entry of each piece. The last may overlap the one before it.
template <int K, int P, class Visit>
LIEFM_INLINE void each_piece(Visit visit) {
  if constexpr (K <= 16 * P) {
    LIEFM_UNROLL for (int k = 0; k < K - P; k += P) visit(k);
  } else {
    for (int k = 0; k < K - P; k += P) visit(k);
  }
  visit(K - P);
}

// Lane n gets the element at `element(n)`.
template <class T, int K, class Element, int P = piece<T>>
LIEFM_INLINE void read_elements(Element element, Pack<T, K>& x) {
  each_piece<K, P>([&](int k) __attribute__((always_inline)) {
    Pack<T, P> square;
    LIEFM_UNROLL for (int j = 0; j < P; ++j) {
      square.at[j] = join_pieces<T>([&](int q) __attribute__((always_inline)) { return element(j + q * P) + k; });
    }
    square = transpose_pieces(square);
    LIEFM_UNROLL for (int j = 0; j < P; ++j) x.at[k + j] = square.at[j];
  });
}

template <class T, int K>
LIEFM_INLINE void read_pieces(const T* from, Pack<T, K>& x) {
  read_elements([=](int n) __attribute__((always_inline)) { return from + n * K; }, x);
}

template <class T, int K, int P = piece<T>>
LIEFM_INLINE void write_pieces(T* to, const Pack<T, K>& x) {
  each_piece<K, P>([&](int k) __attribute__((always_inline)) {
    Pack<T, P> square;
    LIEFM_UNROLL for (int j = 0; j < P; ++j) square.at[j] = x.at[k + j];
    square = transpose_pieces(square);
    LIEFM_UNROLL for (int j = 0; j < P; ++j) part_pieces(to + j * K + k, P * K, square.at[j]);
  });
}

}  // namespace liefm::LIEFM_ISA
