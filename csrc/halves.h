// Converts runs of float16 and bfloat16 to float32 and back, rounding to nearest even as torch does.
// The loops are plain enough for the compiler to vectorise.
#pragma once
#include "simd.h"

namespace liefm::LIEFM_ISA {

LIEFM_INLINE uint32_t bits_of(float x) {
  uint32_t bits;
  __builtin_memcpy(&bits, &x, sizeof bits);
  return bits;
}

LIEFM_INLINE float float_of(uint32_t bits) {
  float x;
  __builtin_memcpy(&x, &bits, sizeof x);
  return x;
}

constexpr uint32_t infinite_bits = 0x7f800000;
constexpr uint32_t rebias = (127 - 15) << 23;           // from float16's exponent to float32's
constexpr uint32_t least_normal = rebias + (1 << 23);   // of float16, as float32 bits
constexpr uint32_t least_overflowing = 0x477ff000;      // 65520

LIEFM_INLINE float from_float16(uint32_t half) {
  const uint32_t size = half & 0x7fff, moved = size << 13;
  const uint32_t bits = size >= 0x7c00 ? moved | infinite_bits
                        : size >= 0x400 ? moved + rebias
                                        : bits_of(float(int(size)) * 0x1p-24f);
  return float_of(bits | (half & 0x8000) << 16);
}

LIEFM_INLINE uint16_t to_float16(float x) {
  const uint32_t size = bits_of(x) & 0x7fffffff;
  // Adding 1/2 rounds a subnormal to its last place, and leaves it in the low bits.
  const uint32_t half = size > infinite_bits        ? 0x7e00
                        : size >= least_overflowing ? 0x7c00
                        : size >= least_normal      ? (size - rebias + 0xfff + (size >> 13 & 1)) >> 13
                                                    : bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
  return uint16_t(half | (bits_of(x) >> 16 & 0x8000));
}

LIEFM_INLINE uint16_t to_bfloat16(float x) {
  const uint32_t bits = bits_of(x);
  return uint16_t((x != x ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

inline void widen(Number half, const uint16_t* __restrict from, float* __restrict to, int64_t count) {
  int64_t k = 0;
  if (half == Number::bfloat16) {
    for (; k < count; ++k) to[k] = float_of(uint32_t(from[k]) << 16);
  }
#if defined(__F16C__)
  for (; k + 8 <= count; k += 8) {
    _mm256_storeu_ps(to + k, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + k))));
  }
#endif
  for (; k < count; ++k) to[k] = from_float16(from[k]);
}

inline void narrow(Number half, const float* __restrict from, uint16_t* __restrict to, int64_t count) {
  int64_t k = 0;
  if (half == Number::bfloat16) {
    for (; k < count; ++k) to[k] = to_bfloat16(from[k]);
  }
#if defined(__F16C__)
  for (; k + 8 <= count; k += 8) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + k), _mm256_cvtps_ph(_mm256_loadu_ps(from + k), _MM_FROUND_TO_NEAREST_INT));
  }
#endif
  for (; k < count; ++k) to[k] = to_float16(from[k]);
}

}  // namespace liefm::LIEFM_ISA
