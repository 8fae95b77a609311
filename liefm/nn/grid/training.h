// A stack of layers and its gradients, a chunk of rows at a time. It follows layers.h.

namespace liefm::LIEFM_ISA {
namespace {

constexpr int block_rows = most_ways * width;
constexpr int chunk_blocks = 11;  // a layer's inputs and cotangents for so many stay in L2

// Each chunk has gradients of its own, so that their sum does not depend on the threads.
struct Stack {
  const Layer* layers;
  const float* inputs;  // (count, first layer's inputs)
  float* outputs;       // (count, last layer's outputs). Going back, it holds their cotangents
  Floats* sums;         // (blocks, depth - 1, hidden, ways): what each SiLU took
  float* of_inputs;
  float* of_weights;  // (chunks, weight_count): each layer's weights, and then its bias
  int64_t depth, hidden, count, weight_count, out_of_memory;

  int64_t blocks() const { return (count + block_rows - 1) / block_rows; }
  int64_t widest() const { return most_ways * (hidden + layers[0].inputs + layers[depth - 1].outputs); }
  Floats* sums_of(int64_t block, int64_t layer) const { return sums + (block * (depth - 1) + layer) * hidden * most_ways; }

  // Rows past the last are 0, so they add nothing to a gradient.
  void load(const float* rows, int64_t block, int64_t size, Floats* to) const {
    for (int64_t i = 0, row = block * block_rows; i < block_rows; ++i, ++row) {
      for (int64_t k = 0; k < size; ++k) reinterpret_cast<float*>(to)[k * block_rows + i] = row < count ? rows[row * size + k] : 0;
    }
  }

  void store(const Floats* from, int64_t block, int64_t size, float* rows) const {
    for (int64_t i = 0, row = block * block_rows; i < block_rows && row < count; ++i, ++row) {
      for (int64_t k = 0; k < size; ++k) rows[row * size + k] = reinterpret_cast<const float*>(from)[k * block_rows + i];
    }
  }
};

void forward_blocks(int64_t begin, int64_t end, void* context) {
  Stack& stack = *static_cast<Stack*>(context);
  const Room room(2 * stack.widest(), stack.out_of_memory);
  if (!room.start) return;
  Floats *h = room.start, *y = h + stack.widest();
  const Layer& last = stack.layers[stack.depth - 1];
  for (int64_t block = begin; block < end; ++block) {
    stack.load(stack.inputs, block, stack.layers[0].inputs, h);
    for (int64_t l = 0; l + 1 < stack.depth; ++l) {
      Floats* z = stack.sums ? stack.sums_of(block, l) : y;
      multiply<most_ways>(stack.layers[l], stack.layers[l].bias, h, z);
      activate(z, h, nullptr, stack.hidden * most_ways);
    }
    multiply<most_ways>(last, last.bias, h, y);
    stack.store(y, block, last.outputs, stack.outputs);
  }
}

LIEFM_INLINE float total(Floats v) {
  typedef float Four __attribute__((vector_size(16), may_alias));
  Four sum = {};
  LIEFM_UNROLL for (int i = 0; i < width / 4; ++i) sum += reinterpret_cast<const Four*>(&v)[i];
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

// A chunk's inputs h and cotangents g for one layer, whose blocks lie `apart`.
struct Chunk {
  const Floats *g, *h;
  int64_t blocks, apart;

  template <int Outputs, int Inputs>
  LIEFM_INLINE void tile(int64_t output, int64_t input, int64_t inputs, float* of_weights) const {
    Floats sums[Outputs][Inputs] = {};
    for (int64_t at = 0; at < blocks * apart; at += apart) {
      for (int w = 0; w < most_ways; ++w) {
        LIEFM_UNROLL for (int o = 0; o < Outputs; ++o) {
          LIEFM_UNROLL for (int i = 0; i < Inputs; ++i) {
            sums[o][i] += g[at + (output + o) * most_ways + w] * h[at + (input + i) * most_ways + w];
          }
        }
      }
    }
    LIEFM_UNROLL for (int o = 0; o < Outputs; ++o) {
      LIEFM_UNROLL for (int i = 0; i < Inputs; ++i) of_weights[(output + o) * inputs + input + i] = total(sums[o][i]);
    }
  }

  template <int Outputs>
  LIEFM_APART void rows(int64_t output, int64_t inputs, float* of_weights) const {
    int64_t input = 0;
    for (; input + 3 <= inputs; input += 3) tile<Outputs, 3>(output, input, inputs, of_weights);
    for (; input < inputs; ++input) tile<Outputs, 1>(output, input, inputs, of_weights);
  }

  void gradients(const Layer& layer, float* of_weights) const {
    int64_t o = 0;
    for (; o + 4 <= layer.outputs; o += 4) rows<4>(o, layer.inputs, of_weights);
    for (; o < layer.outputs; ++o) rows<1>(o, layer.inputs, of_weights);
    for (o = 0; o < layer.outputs; ++o) {
      Floats sum = {};
      for (int64_t at = 0; at < blocks * apart; at += apart) {
        for (int w = 0; w < most_ways; ++w) sum += g[at + o * most_ways + w];
      }
      of_weights[layer.outputs * layer.inputs + o] = total(sum);
    }
  }
};

void backward_chunks(int64_t begin, int64_t end, void* context) {
  Stack& stack = *static_cast<Stack*>(context);
  const int64_t apart = stack.widest(), size = stack.hidden * most_ways;
  const Room room((3 * chunk_blocks + 1) * apart, stack.out_of_memory);
  if (!room.start) return;
  Floats *g = room.start, *h = g + chunk_blocks * apart, *slopes = h + chunk_blocks * apart, *y = slopes + chunk_blocks * apart;
  for (int64_t chunk = begin; chunk < end; ++chunk) {
    const int64_t first = chunk * chunk_blocks, left = stack.blocks() - first, blocks = left < chunk_blocks ? left : chunk_blocks;
    for (int64_t b = 0; b < blocks; ++b) stack.load(stack.outputs, first + b, stack.layers[stack.depth - 1].outputs, g + b * apart);
    float* of_weights = stack.of_weights + (chunk + 1) * stack.weight_count;
    for (int64_t l = stack.depth - 1; l >= 0; --l) {
      const Layer& layer = stack.layers[l];
      for (int64_t b = 0; b < blocks; ++b) {
        if (l) activate(stack.sums_of(first + b, l - 1), h + b * apart, slopes + b * apart, size);
        if (!l) stack.load(stack.inputs, first + b, layer.inputs, h + b * apart);
      }
      Chunk{g, h, blocks, apart}.gradients(layer, of_weights -= (layer.inputs + 1) * layer.outputs);
      const Layer transposed = {layer.weights, nullptr, layer.outputs, layer.inputs, layer.columns_apart, layer.rows_apart};
      for (int64_t b = 0; b < blocks; ++b) {
        multiply<most_ways>(transposed, nullptr, g + b * apart, y);
        l ? scale(y, slopes + b * apart, g + b * apart, size) : stack.store(y, first + b, layer.inputs, stack.of_inputs);
      }
    }
  }
}

}  // namespace

extern "C" int liefm_chunk_rows() { return chunk_blocks * block_rows; }

// Both give 0, unless memory ran out. Without `sums`, nothing is kept for going back.
extern "C" int liefm_forward(Stack* stack, ParallelFor parallel_for) {
  return parallel_for(0, stack->blocks(), 4, forward_blocks, stack) || stack->out_of_memory;
}

extern "C" int liefm_backward(Stack* stack, ParallelFor parallel_for) {
  return parallel_for(0, (stack->blocks() + chunk_blocks - 1) / chunk_blocks, 1, backward_chunks, stack) || stack->out_of_memory;
}

}  // namespace liefm::LIEFM_ISA
