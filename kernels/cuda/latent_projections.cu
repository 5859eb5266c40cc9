// AbsorbQueries and ExpandValues. A block widens a slab of one head's weights while the kernel
// before it still runs, and then streams tokens past it. An output's accumulator walks the inputs
// in order, 16 at a time, with tokens as the instruction's rows.

#include "kernels/cuda/latent_launch.cuh"
#include "kernels/cuda/latent_planned.h"
#include "kernels/cuda/latent_results.cuh"
#include "kernels/cuda/latent_weights.cuh"
#include "kernels/cuda/ptx/mma.cuh"

namespace lockstep {
namespace {

// The products of one block. Its grid is [slabs, heads, runs of tokens].
struct SlabProduct {
  WeightPanels weights;
  ConstTensor x;
  int first_input, inputs;
  Tensor out;
  int first_output, outputs;
};

// The weight's rows are the inputs, so a slab is one panel.
__device__ SlabProduct product_of(const AbsorbQueries& op, uint32_t shared) {
  const LatentShape& shape = op.projections.shape;
  const int head = blockIdx.y, first = blockIdx.x * kAbsorbedOutputs;
  return {{shared, op.projections.first_key_row(head), shape.plain, first, 1, shape.plain},
          op.q,
          head * (shape.plain + shape.rotary),
          shape.plain,
          op.out,
          head * shape.row() + first,
          min(shape.latent - first, kAbsorbedOutputs)};
}

// The weight's rows are the outputs, so a slab has a panel for each 128 inputs.
__device__ SlabProduct product_of(const ExpandValues& op, uint32_t shared) {
  const LatentShape& shape = op.projections.shape;
  const int head = blockIdx.y, first = blockIdx.x * kExpandedOutputs;
  const int outputs = min(shape.value - first, kExpandedOutputs);
  return {{shared, op.projections.first_value_row(head) + first, outputs, 0,
           ceil_div(shape.latent, kPanelColumns), kExpandedOutputs},
          op.x,
          head * shape.latent,
          shape.latent,
          op.out,
          head * shape.value + first,
          outputs};
}

// The blocks of a head's slabs share out the rotary parts of these tokens, eight pairs to a thread.
__device__ void rotate_queries(const AbsorbQueries& op, int first_token, int tokens) {
  const LatentShape& shape = op.projections.shape;
  const int head = blockIdx.y, octets = shape.rotary / 16;
  const bool halves = op.rotary.pairing == Pairing::kHalves;
  for (int i = blockIdx.x * kProjectionThreads + threadIdx.x; i < tokens * octets;
       i += gridDim.x * kProjectionThreads) {
    const int token = first_token + i / octets, pair = i % octets * 8;
    const int low = op.rotary.first_of(pair), high = halves ? op.rotary.second_of(pair) : low + 8;
    const bf16* const q = op.q.row<bf16>(token) + head * (shape.plain + shape.rotary) + shape.plain;
    const float* const angles = op.rotary.rotations.row<float>(op.rotary.positions[token]) + pair;
    const uint4 bits[] = {*reinterpret_cast<const uint4*>(q + low),
                          *reinterpret_cast<const uint4*>(q + high)};
    Octet cos = load_octet(angles, 8), sin = load_octet(angles + shape.rotary / 2, 8);
    Octet x[] = {widen(bits[0]), widen(bits[1])};
    const auto turn = [&](int angle, float& a, float& b) {
      const float turned = fmaf(a, cos[angle], -b * sin[angle]);
      b = fmaf(b, cos[angle], a * sin[angle]);
      a = turned;
    };
    if (halves) {
#pragma unroll
      for (int j = 0; j < 8; ++j) turn(j, x[0][j], x[1][j]);
    } else {
#pragma unroll
      for (int j = 0; j < 8; ++j) turn(j, x[j / 4][j % 4 * 2], x[j / 4][j % 4 * 2 + 1]);
    }
    bf16* const out = op.out.row<bf16>(token) + head * shape.row() + shape.latent;
    *reinterpret_cast<uint4*>(out + low) = narrow(x[0]);
    *reinterpret_cast<uint4*>(out + high) = narrow(x[1]);
  }
}

// A warp's sums: a quarter of the slab's outputs, for a tile of tokens.
template <bool kAbsorbs, int kTokens>
class SlabSums {
 public:
  // Adds the products of a panel of tokens, which has the inputs from kPanelColumns * chunk.
  __device__ void add(const SlabProduct& product, uint32_t tokens, int chunk) {
    const unsigned lane = threadIdx.x % kWarp;
    // Blocks in the order (rows 0-7, 8-15) by (columns 0-7, 8-15), and the other way round.
    const uint32_t down = lane % 16 * kPanelRowBytes + lane / 16 * 16;
    const uint32_t across = (lane / 16 * 8 + lane % 8) * kPanelRowBytes + lane / 8 % 2 * 16;
    const uint32_t weights = kAbsorbs
                                 ? product.weights.at(0, chunk * kPanelColumns) + first() * 2 + down
                                 : product.weights.at(chunk, first()) + across;
    const int steps = min(product.inputs - chunk * kPanelColumns, kPanelColumns) / 16;
#pragma unroll 4
    for (int step = 0; step < steps; ++step) {
      uint32_t w[kPairs][4];
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        if constexpr (kAbsorbs) {
          ptx::load_blocks_transposed(w[pair], weights + step * 16 * kPanelRowBytes + pair * 32);
        } else {
          ptx::load_blocks(w[pair], weights + pair * 16 * kPanelRowBytes + step * 32);
        }
      }
#pragma unroll
      for (int group = 0; group < kTokens / 16; ++group) {
        uint32_t x[4];
        ptx::load_blocks(x, tokens + down + group * 16 * kPanelRowBytes + step * 32);
#pragma unroll
        for (int i = 0; i < 2 * kPairs; ++i) {
          ptx::mma(sums_[group][i], x, w[i / 2][i % 2 * 2], w[i / 2][i % 2 * 2 + 1]);
        }
      }
    }
  }

  // Outputs past the slab's end were made from whatever shared memory held.
  __device__ void store(const SlabProduct& product, int first_token) const {
#pragma unroll
    for (int eighth = 0; eighth < kTokens / 8; ++eighth) {
      const int token = first_token + eighth * 8 + threadIdx.x % kWarp / 4;
      bf16* const out = product.out.row<bf16>(token) + product.first_output + first();
      const auto rounded_pair = [&](int block) {
        const float* const own = sums_[eighth / 2][block] + eighth % 2 * 2;
        return pack(own[0], own[1]);
      };
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        store_sixteen(out + pair * 16, rounded_pair(2 * pair), rounded_pair(2 * pair + 1),
                      token < product.out.rows && first() + pair * 16 < product.outputs);
      }
    }
  }

 private:
  // Of blocks of eight outputs.
  static constexpr int kPairs =
      (kAbsorbs ? kAbsorbedOutputs : kExpandedOutputs) / kProjectionWarps / 16;

  __device__ static int first() { return threadIdx.x / kWarp * kPairs * 16; }

  float sums_[kTokens / 16][2 * kPairs][4] = {};
};

template <class Op, int kTokens>
__global__ void __launch_bounds__(kProjectionThreads, 2)
    project(const __grid_constant__ Op op, int run_tokens) {
  constexpr bool kAbsorbs = std::is_same_v<Op, AbsorbQueries>;
  constexpr int kStages = projection_stages(kTokens);
  extern __shared__ __align__(1024) std::byte shared[];
  ptx::admit_next_kernel();
  const SlabProduct product = product_of(op, ptx::shared_address(shared));
  fetch_weights(product.weights, op.projections.weight);
  ptx::close_copy_group();
  if (is_blocked(op.projections.weight.dtype)) {
    ptx::await_copy_groups<0>();
    widen_weights(product.weights, op.projections.weight.dtype);
  }

  const int begin = blockIdx.z * run_tokens, end = min(begin + run_tokens, op.out.rows);
  const int chunks = ceil_div(product.inputs, kPanelColumns);
  const auto stage = [&](unsigned turn) {
    return product.weights.at(product.weights.count, turn % kStages * kTokens);
  };
  int next_token = begin, next_chunk = 0;
  // Starts copying the next panel of tokens, if there is one, as one group.
  const auto fetch_next = [&](unsigned turn) {
    if (next_token < end) {
      const int input = next_chunk * kPanelColumns;
      fetch_panel(stage(turn), product.x.row<bf16>(next_token) + product.first_input + input,
                  product.x.stride, kTokens, end - next_token, product.inputs - input);
    }
    ptx::close_copy_group();
    if (++next_chunk < chunks) return;
    next_chunk = 0;
    next_token += kTokens;
  };
  ptx::await_earlier_kernels();
  for (int turn = 0; turn < kStages - 1; ++turn) fetch_next(turn);
  if constexpr (kAbsorbs) rotate_queries(op, begin, end - begin);

  unsigned turn = 0;
  for (int token = begin; token < end; token += kTokens) {
    SlabSums<kAbsorbs, kTokens> sums;
    for (int chunk = 0; chunk < chunks; ++chunk, ++turn) {
      ptx::await_copy_groups<kStages - 2>();
      __syncthreads();
      fetch_next(turn + kStages - 1);
      sums.add(product, stage(turn), chunk);
    }
    sums.store(product, token);
  }
}

template <class Op>
cudaError_t enqueue_projection(const Queue& queue, const Op& op, const ProjectionPlan& plan,
                               ConstTensor x) {
  const auto& [shape, weight] = op.projections;
  LS_CHECK(shape.latent % 16 == 0 && shape.plain % 16 == 0 && shape.value % 16 == 0);
  LS_CHECK(is_blocked(weight.dtype) || (weight.dtype == DType::kBF16 && rows_aligned(weight, 16)));
  LS_CHECK(rows_aligned(x, 16) && rows_aligned(op.out, 16));
  const dim3 blocks(plan.slabs, shape.heads, ceil_div(x.rows, plan.run_tokens));
  const auto kernel = plan.tile_tokens == kFewProjectedTokens ? project<Op, kFewProjectedTokens>
                                                              : project<Op, kManyProjectedTokens>;
  return launch_with_room(queue, kernel, {blocks, kProjectionThreads, plan.shared_bytes}, op,
                          plan.run_tokens);
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const AbsorbQueries& op, const ProjectionPlan& plan) {
  LS_CHECK(op.rotary.size() % 16 == 0);
  return enqueue_projection(queue, op, plan, op.q);
}

cudaError_t enqueue(const Queue& queue, const ExpandValues& op, const ProjectionPlan& plan) {
  return enqueue_projection(queue, op, plan, op.x);
}

}  // namespace lockstep
