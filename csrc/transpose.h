// Turns K vectors of whole elements into one vector for each of their K entries, and back.
// This way takes a K that divides 144, a factor at a time. See pieces.h for the others.
#pragma once
#include "simd.h"

namespace liefm::LIEFM_ISA {

constexpr bool has_blends = vector_bytes > 16;

template <class T, int K>
struct Pack {
  Vec<T> at[K];
};

// Lane i of the result is lane `Rule::lane(i)` of a and b laid end to end.
template <class T, class Rule, int... I>
LIEFM_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b, std::integer_sequence<int, I...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Rule::lane(I)...);
#else
  constexpr typename Format<T>::Bits from = {Rule::lane(I)...};
  return __builtin_shuffle(a, b, from);
#endif
}

template <class T, class Rule>
LIEFM_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b) {
  return shuffle<T, Rule>(a, b, std::make_integer_sequence<int, lanes<T>>{});
}

// Where lane i of output vector J comes from, in R vectors of W lanes laid end to end.
template <int W, int R, int J, bool Split>
struct Round {
  static constexpr int lane(int i) {
    return Split ? R * i + J : (J * W + i) % R * W + (J * W + i) / R;
  }
};

// Three vectors in two shuffles: the lanes of the first two, then those of the third.
template <int W, class Rule, bool Third>
struct Stage {
  static constexpr int lane(int i) {
    const int from = Rule::lane(i);
    return from < 2 * W ? (Third ? i : from) : (Third ? from - W : i);
  }
};

// Lane i comes from the second vector if digit `Place` of i mod R, in base 3, is `Digit`.
template <int W, int R, int Place, int Digit>
struct Blend {
  static constexpr int lane(int i) { return i + W * (i % R / Place % 3 == Digit); }
};

// Between element order and the order in which entry J lies across the lanes.
template <int W, int R, int J, bool Split>
struct Spread {
  static constexpr int lane(int i) {
    int element = 0;
    while (!Split && (R * element + J) % W != i) ++element;
    return Split ? (R * i + J) % W : element;
  }
};

#define LIEFM_UNROLL _Pragma("GCC unroll 16")

// Rotates lane i of the R vectors by i places, one base-3 digit at a time.
template <class T, int R, int Sign, int Place = 1>
LIEFM_INLINE Pack<T, R> rotate_lanes(const Pack<T, R>& x) {
  if constexpr (Place == R) {
    return x;
  } else {
    Pack<T, R> y;
    LIEFM_UNROLL for (int k = 0; k < R; ++k) {
      const auto two = shuffle<T, Blend<lanes<T>, R, Place, 1>>(x.at[k], x.at[(k + R + Sign * Place) % R]);
      y.at[k] = shuffle<T, Blend<lanes<T>, R, Place, 2>>(two, x.at[(k + R + 2 * Sign * Place) % R]);
    }
    return rotate_lanes<T, R, Sign, 3 * Place>(y);
  }
}

// As an odd R and W are coprime, a lane holds a different entry in each of the R vectors. Blends,
// which are far cheaper than shuffles, can then sort the entries, leaving one shuffle a vector.
template <class T, int R, bool Split, int... J>
LIEFM_INLINE Pack<T, R> round_by_blends(Pack<T, R> x, std::integer_sequence<int, J...>) {
  constexpr int W = lanes<T>;
  Pack<T, R> y;
  if constexpr (Split) {
    ((y.at[J * W % R] = x.at[J]), ...);
    x = rotate_lanes<T, R, -1>(y);
  }
  x = {{shuffle<T, Spread<W, R, J, Split>>(x.at[J], x.at[J])...}};
  if constexpr (Split) return x;
  y = rotate_lanes<T, R, 1>(x);
  return {{y.at[J * W % R]...}};
}

template <class T, int R, bool Split, int... J>
LIEFM_INLINE Pack<T, R> round(const Pack<T, R>& x, std::integer_sequence<int, J...> each) {
  constexpr int W = lanes<T>;
  if constexpr (R == 2) {
    return {{shuffle<T, Round<W, 2, J, Split>>(x.at[0], x.at[1])...}};
  } else if constexpr (has_blends) {
    return round_by_blends<T, R, Split>(x, each);
  } else {
    return {{shuffle<T, Stage<W, Round<W, 3, J, Split>, true>>(
        shuffle<T, Stage<W, Round<W, 3, J, Split>, false>>(x.at[0], x.at[1]), x.at[2])...}};
  }
}

// A round sends number n of the K W to place (n mod R) K W / R + n / R. Rounds whose R multiply
// to K therefore send it to (n mod K) W + n / K, which is the transpose.
template <class T, int K, bool Split, int Left = K>
LIEFM_INLINE Pack<T, K> transpose(const Pack<T, K>& x) {
  if constexpr (Left == 1) {
    return x;
  } else {
    constexpr int R = Left % 2 == 0 ? 2 : has_blends ? Left : 3;
    static_assert(R == 2 || (9 % R == 0 && Left % R == 0), "an element's size must be a product of 2s and 3s");
    Pack<T, K> y;
    LIEFM_UNROLL for (int group = 0; group < K / R; ++group) {
      Pack<T, R> part;
      LIEFM_UNROLL for (int j = 0; j < R; ++j) part.at[j] = x.at[Split ? group * R + j : j * K / R + group];
      part = round<T, R, Split>(part, std::make_integer_sequence<int, R>{});
      LIEFM_UNROLL for (int j = 0; j < R; ++j) y.at[Split ? j * K / R + group : group * R + j] = part.at[j];
    }
    return transpose<T, K, Split, Left / R>(y);
  }
}

}  // namespace liefm::LIEFM_ISA
