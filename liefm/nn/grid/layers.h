// Narrow linear layers and SiLU. It follows cells.h.
// Each lane is a point, so weights are broadcast from where torch keeps them. The activations of
// `Ways` vectors of points are laid out as (unit, way).

namespace liefm::LIEFM_ISA {

// torch's `torch_parallel_for`.
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, void (*)(int64_t, int64_t, void*), void*);

namespace {

// Three vectors times four units fill the registers with sums.
constexpr int most_ways = 3;

struct Layer {
  const float *weights, *bias;
  int64_t inputs, outputs, rows_apart, columns_apart;
};

// One thread's working memory. If there is none, `start` is null and `failed` is set.
struct Room {
  void* block;
  Floats* start = nullptr;

  Room(int64_t vectors, int64_t& failed) : block(__builtin_malloc((vectors + 1) * vector_bytes)) {
    if (!block) __atomic_store_n(&failed, 1, __ATOMIC_RELAXED);
    if (block) start = reinterpret_cast<Floats*>((reinterpret_cast<uintptr_t>(block) / vector_bytes + 1) * vector_bytes);
  }
  Room(const Room&) = delete;
  ~Room() { __builtin_free(block); }
};

// 1 / (1 + exp(-x)). The bounds keep denormal numbers, which are slow, out of the layers.
LIEFM_INLINE Floats logistic(Floats x) {
  const Floats most = splat<float>(50), rounder = splat<float>(1.5f * (1 << 23) + 127);
  Floats y = x * -1.44269504f;
  y = select(y < most, y, most);
  y = select(y > -most, y, -most);
  const Floats biased = y + rounder, f = y - (biased - rounder);
  Floats power = splat<float>(1.32764725e-3f);  // 2^f, within 2e-7 for f in [-1/2, 1/2]
  for (const float c : {9.67554133e-3f, 5.55071327e-2f, 2.40221197e-1f, 6.93146967e-1f, 1.00000007f}) power = power * f + c;
  return 1.0f / (power * Floats(Bits(biased) << 23) + 1.0f);
}

// The sums of `Outputs` units for `Ways` vectors, which all stay in registers.
template <int Ways, int Outputs>
LIEFM_INLINE void multiply_rows(const Layer& layer, int64_t first, const float* bias, const Floats* x, Floats* y) {
  Floats sums[Outputs][Ways];
  const float* weights = layer.weights + first * layer.rows_apart;
  LIEFM_UNROLL for (int o = 0; o < Outputs; ++o) {
    LIEFM_UNROLL for (int w = 0; w < Ways; ++w) sums[o][w] = splat<float>(bias ? bias[first + o] : 0.0f);
  }
  _Pragma("GCC unroll 2") for (int64_t i = 0; i < layer.inputs; ++i) {
    LIEFM_UNROLL for (int o = 0; o < Outputs; ++o) {
      const Floats weight = splat<float>(weights[o * layer.rows_apart + i * layer.columns_apart]);
      LIEFM_UNROLL for (int w = 0; w < Ways; ++w) sums[o][w] += weight * x[i * Ways + w];
    }
  }
  LIEFM_UNROLL for (int o = 0; o < Outputs; ++o) {
    LIEFM_UNROLL for (int w = 0; w < Ways; ++w) y[(first + o) * Ways + w] = sums[o][w];
  }
}

template <int Ways>
LIEFM_APART void multiply(const Layer layer, const float* bias, const Floats* x, Floats* y) {
  constexpr int together = Ways == 1 ? 8 : 4;
  int64_t first = 0;
  for (; first + together <= layer.outputs; first += together) multiply_rows<Ways, together>(layer, first, bias, x, y);
  for (; first < layer.outputs; ++first) multiply_rows<Ways, 1>(layer, first, bias, x, y);
}

// SiLU, and its derivative unless `slopes` is null.
void activate(const Floats* z, Floats* h, Floats* slopes, int64_t size) {
  if (!slopes) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < size; ++i) h[i] = z[i] * logistic(z[i]);
    return;
  }
  for (int64_t i = 0; i < size; ++i) {
    const Floats gate = logistic(z[i]), value = z[i] * gate;
    h[i] = value;
    slopes[i] = gate + value * (1.0f - gate);
  }
}

void scale(const Floats* x, const Floats* factors, Floats* y, int64_t size) {
  for (int64_t i = 0; i < size; ++i) y[i] = x[i] * factors[i];
}

}  // namespace
}  // namespace liefm::LIEFM_ISA
