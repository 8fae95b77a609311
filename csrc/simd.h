// The SIMD type and its arithmetic. Compiled once for each instruction set, in namespace LIEFM_ISA.
// It uses no standard library function: the linker would keep one copy of it for all sets.
#pragma once
#include <utility>

#include "kernel.h"

#if defined(__x86_64__) && defined(__clang__)
#include <immintrin.h>
#elif defined(__x86_64__)
// All of <immintrin.h> takes GCC longer than a typical body does, so it reads only these parts.
#include <smmintrin.h>
#if defined(__AVX2__)
#define _IMMINTRIN_H_INCLUDED
#include <avxintrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#if defined(__AVX512F__)
#include <avx2intrin.h>
#include <avx512fintrin.h>
#endif
#undef _IMMINTRIN_H_INCLUDED
#endif
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define LIEFM_INLINE inline __attribute__((always_inline))
#define LIEFM_APART __attribute__((noinline))

namespace liefm::LIEFM_ISA {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64;
#elif defined(__AVX2__)
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif

template <class T>
struct Format;

template <>
struct Format<float> {
  typedef float Vector __attribute__((vector_size(vector_bytes)));
  typedef uint32_t Bits __attribute__((vector_size(vector_bytes)));
  static constexpr int mantissa = 23, bias = 127;
};

template <>
struct Format<double> {
  typedef double Vector __attribute__((vector_size(vector_bytes)));
  typedef uint64_t Bits __attribute__((vector_size(vector_bytes)));
  static constexpr int mantissa = 52, bias = 1023;
};

template <class T>
using Vec = typename Format<T>::Vector;
template <class T>
using Truth = decltype(Vec<T>{} < Vec<T>{});
template <class V>
using FormatOf = Format<std::conditional_t<sizeof(std::declval<V>()[0]) == 4, float, double>>;
template <class T>
constexpr int lanes = vector_bytes / sizeof(T);
constexpr double not_a_number = __builtin_nan(""), infinity = __builtin_inf();

template <class T, class Number>
LIEFM_INLINE Vec<T> splat(Number x) {
  return T(x) - Vec<T>{};
}

template <class T>
LIEFM_INLINE Vec<T> read(const T* from) {
  Vec<T> v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class T>
LIEFM_INLINE void write(T* to, Vec<T> v) {
  __builtin_memcpy(to, &v, sizeof v);
}

template <class Mask, class V>
LIEFM_INLINE V select(Mask mask, V a, V b) {
#if defined(__x86_64__) && !defined(__AVX2__)
  // SSE2 cannot test 64-bit lanes, so the compiler would take `?:` apart.
  return V((mask & Mask(a)) | (~mask & Mask(b)));
#else
  return mask ? a : b;
#endif
}

template <class V>
LIEFM_INLINE V magnitude(V x) {
  using Bits = typename FormatOf<V>::Bits;
  return V(Bits(x) & (~Bits{} >> 1));
}

// A number that is 0 just when both are.
template <class V>
LIEFM_INLINE V merge(V a, V b) {
  using Bits = typename FormatOf<V>::Bits;
  return V(Bits(a) | Bits(b));
}

// Adding 2^mantissa puts a whole number in the low bits, with no conversion instruction.
template <class V>
LIEFM_INLINE V power_of_two(V k) {
  using F = FormatOf<V>;
  return V(typename F::Bits(k + ((1LL << F::mantissa) + F::bias)) << F::mantissa);
}

template <class V>
LIEFM_INLINE V exponent(V x) {
  using F = FormatOf<V>;
  using Bits = typename F::Bits;
  const V shift = V{} + (1LL << F::mantissa);
  return V((Bits(x) >> F::mantissa) | Bits(shift)) - (shift + F::bias);
}

using Floats = Vec<float>;
using Doubles = Vec<double>;

#if defined(__AVX512F__)
// The masked form avoids a false "uninitialized" warning in GCC 12's header.
LIEFM_INLINE Floats root(Floats x) { return _mm512_maskz_sqrt_ps(0xffff, x); }
LIEFM_INLINE Doubles root(Doubles x) { return _mm512_maskz_sqrt_pd(0xff, x); }
LIEFM_INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
LIEFM_INLINE Doubles fused(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }
#elif defined(__AVX2__)
LIEFM_INLINE Floats root(Floats x) { return _mm256_sqrt_ps(x); }
LIEFM_INLINE Doubles root(Doubles x) { return _mm256_sqrt_pd(x); }
LIEFM_INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
LIEFM_INLINE Doubles fused(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }
#elif defined(__x86_64__)
LIEFM_INLINE Floats root(Floats x) { return _mm_sqrt_ps(x); }
LIEFM_INLINE Doubles root(Doubles x) { return _mm_sqrt_pd(x); }
template <class V>
LIEFM_INLINE V fused(V a, V b, V c) {
  return a * b + c;
}
#elif defined(__aarch64__)
LIEFM_INLINE Floats root(Floats x) { return vsqrtq_f32(x); }
LIEFM_INLINE Doubles root(Doubles x) { return vsqrtq_f64(x); }
LIEFM_INLINE Floats fused(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
LIEFM_INLINE Doubles fused(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
#else
#error "liefm's kernels need an x86-64 or AArch64 processor"
#endif

}  // namespace liefm::LIEFM_ISA
