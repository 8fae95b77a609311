// Turns K vectors of whole elements into one vector for each of their K entries, and back.
// K is a product of 2s and 3s, and each factor is one round of shuffles.
#pragma once
#include "simd.h"

namespace liefm::LIEFM_ISA {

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

// Without a two-source shuffle, blends are cheaper. As 3 and W are coprime, each lane of the
// interleaved side holds a different entry in each of the three vectors.
template <int W, int J, int Source, bool Split>
struct Blend {
  static constexpr int lane(int i) {
    return i + W * (Split ? (Source * W + i) % 3 == J : (J * W + i) % 3 == Source);
  }
};

template <int W, int J, bool Split>
struct Rotate {
  static constexpr int lane(int i) {
    int j = 0;
    while (!Split && (3 * j + J) % W != i) ++j;
    return Split ? (3 * i + J) % W : j;
  }
};

template <class T, int J, bool Split>
LIEFM_INLINE Vec<T> mix(Vec<T> a, Vec<T> b, Vec<T> c) {
  constexpr int W = lanes<T>;
  if constexpr (vector_bytes != 32) {
    using Rule = Round<W, 3, J, Split>;
    return shuffle<T, Stage<W, Rule, true>>(shuffle<T, Stage<W, Rule, false>>(a, b), c);
  } else {
    if constexpr (!Split) {
      a = shuffle<T, Rotate<W, 0, false>>(a, a);
      b = shuffle<T, Rotate<W, 1, false>>(b, b);
      c = shuffle<T, Rotate<W, 2, false>>(c, c);
    }
    const auto ab = shuffle<T, Blend<W, J, 1, Split>>(a, b);
    const auto abc = shuffle<T, Blend<W, J, 2, Split>>(ab, c);
    return Split ? shuffle<T, Rotate<W, J, true>>(abc, abc) : abc;
  }
}

template <class T, int R, bool Split>
LIEFM_INLINE Pack<T, R> round(const Pack<T, R>& x) {
  if constexpr (R == 2) {
    return {{shuffle<T, Round<lanes<T>, 2, 0, Split>>(x.at[0], x.at[1]),
             shuffle<T, Round<lanes<T>, 2, 1, Split>>(x.at[0], x.at[1])}};
  } else {
    return {{mix<T, 0, Split>(x.at[0], x.at[1], x.at[2]), mix<T, 1, Split>(x.at[0], x.at[1], x.at[2]),
             mix<T, 2, Split>(x.at[0], x.at[1], x.at[2])}};
  }
}

#define LIEFM_UNROLL _Pragma("GCC unroll 16")

// A round sends number n of the K W to place (n mod R) K W / R + n / R. Rounds whose R multiply
// to K therefore send it to (n mod K) W + n / K, which is the transpose.
template <class T, int K, bool Split, int Left = K>
LIEFM_INLINE Pack<T, K> transpose(const Pack<T, K>& x) {
  if constexpr (Left == 1) {
    return x;
  } else {
    constexpr int R = Left % 2 == 0 ? 2 : 3;
    static_assert(Left % R == 0, "an element's size must be a product of 2s and 3s");
    Pack<T, K> y;
    LIEFM_UNROLL for (int group = 0; group < K / R; ++group) {
      Pack<T, R> part;
      LIEFM_UNROLL for (int j = 0; j < R; ++j) part.at[j] = x.at[Split ? group * R + j : j * K / R + group];
      part = round<T, R, Split>(part);
      LIEFM_UNROLL for (int j = 0; j < R; ++j) y.at[Split ? j * K / R + group : group * R + j] = part.at[j];
    }
    return transpose<T, K, Split, Left / R>(y);
  }
}

}  // namespace liefm::LIEFM_ISA
