// RouteTokens in two kernels, for a few tokens and a router that one cluster cannot hold.
//
// In the first, a block has 8 experts' rows in shared memory, fetched while earlier kernels run. It
// normalises its tokens for itself, and writes only logits or scores. In the second, one block
// chooses and groups while the others run AddNorm.

#include <algorithm>
#include <climits>

#include "kernels/cuda/expert_choice.cuh"
#include "kernels/cuda/expert_kernels.h"
#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/rehearsal.cuh"

namespace lockstep {
namespace {

constexpr int kMostTokens = 16;
constexpr int kMostExperts = 256;
constexpr int kMostChoices = kMostTokens * kMaxChosenExperts;
constexpr int kBlockExperts = 8;
constexpr int kBlockTokens = 4;
constexpr int kWarpColumns = kWarp * Octet::kSize;
constexpr int kMostSegments = kMaxNormThreads / kWarp / 2;

// In octets. One more than a row needs, so that rows fall in different banks.
constexpr int pitch_of(int threads) { return threads + 1; }

// Whether the first kernel turns logits into scores, which it does with a thread for each.
constexpr bool scores_first(const ChooseExperts& op) {
  return op.rule.scoring != Scoring::kSoftmax &&
         (op.table.experts || !ranks_by_logit(op.rule, op.bias));
}

// Fills `rows` with AddNorm's output for `tokens` from `first`, and zeros past its columns.
__device__ void normalize(const AddNorm& op, Octet weight, int first, int tokens, uint4* rows,
                          bool live) {
  __shared__ float squares[kBlockTokens][kWarp];
  const int lane = threadIdx.x % kWarp;
  const int column = threadIdx.x * Octet::kSize;
  const bool inside = column < op.out.columns;
  const auto octet_of = [&](const ConstTensor& tensor, int i) {
    const bool exists = live && tensor && inside && i < tokens;
    return exists ? *reinterpret_cast<const uint4*>(tensor.row<bf16>(first + i) + column) : uint4{};
  };
  uint4 sums[kBlockTokens];
  uint4 x[kBlockTokens];
#pragma unroll
  for (int i = 0; i < kBlockTokens; ++i) {
    sums[i] = octet_of(op.residual, i);
    x[i] = octet_of(op.x, i);
  }
#pragma unroll
  for (int i = 0; i < kBlockTokens; ++i) {
    if (i == tokens) break;
    if (op.x) sums[i] = narrow(rounded_sum(widen(sums[i]), widen(x[i])));
    const float of_warp = reduce_lanes(add_squares(0, widen(sums[i])), Sum{});
    if (lane == 0) squares[i][threadIdx.x / kWarp] = of_warp;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kBlockTokens; ++i) {
    if (i == tokens) break;
    const float total = reduce_lanes(lane < blockDim.x / kWarp ? squares[i][lane] : 0, Sum{});
    const uint4 result = narrow(normalized(widen(sums[i]), weight, norm_scale(op, total)));
    rows[i * pitch_of(blockDim.x) + threadIdx.x] = inside ? result : uint4{};
  }
}

// The products of expert lane / 4 with tokens 2 * (lane % 4) and the next, over this warp's
// segment.
__device__ float2 multiply(const uint4* weights, int experts, const uint4* rows, int tokens,
                           int length) {
  const int lane = threadIdx.x % kWarp;
  const int pitch = pitch_of(blockDim.x);
  const uint32_t weight =
      ptx::shared_address(weights + min(lane % 8, experts - 1) * pitch + lane / 8);
  const uint32_t token = ptx::shared_address(rows + min(lane % 8, tokens - 1) * pitch + lane / 8);
  const int begin = threadIdx.x / kWarp * length;
  const int end = min(begin + length, static_cast<int>(blockDim.x) * Octet::kSize);
  float sums[4] = {};
#pragma unroll 1
  for (int first = begin; first < end; first += kWarpColumns) {
#pragma unroll
    for (int step = 0; step < kWarpColumns; step += 32) {
      uint32_t w[4];
      uint32_t x[4];
      ptx::load_blocks(w, weight + 2 * (first + step));
      ptx::load_blocks(x, token + 2 * (first + step));
      ptx::mma(sums, {w[0], 0, w[1], 0}, x[0], x[1]);
      ptx::mma(sums, {w[2], 0, w[3], 0}, x[2], x[3]);
    }
  }
  return {sums[0], sums[1]};
}

__global__ void __launch_bounds__(kMaxNormThreads)
    score_tokens(const __grid_constant__ RouteTokens op, int block_tokens, int segment_length,
                 bool rehearse) {
  extern __shared__ __align__(16) std::byte shared[];
  __shared__ float sums[kMostSegments][kBlockExperts][kBlockTokens];
  const ConstTensor& router = op.router.weight;
  uint4* const weights = reinterpret_cast<uint4*>(shared);
  uint4* const rows = weights + kBlockExperts * pitch_of(blockDim.x);
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int column = threadIdx.x * Octet::kSize;
  const int first_expert = blockIdx.x * kBlockExperts;
  const int first_token = blockIdx.y * block_tokens;
  const int tokens = min(block_tokens, op.norm.out.rows - first_token);
  const int segments = ceil_div(router.columns, segment_length);

  ptx::admit_next_kernel();
#pragma unroll
  for (int i = 0; i < kBlockExperts; ++i) {
    const bool inside = first_expert + i < router.rows && column < router.columns;
    ptx::copy_or_zero(ptx::shared_address(weights + i * pitch_of(blockDim.x) + threadIdx.x),
                      inside ? router.row<bf16>(first_expert + i) + column : router.row<bf16>(0),
                      inside);
  }
  ptx::close_copy_group();
  const Octet norm_weight = load_octet(op.norm.weight + column, router.columns - column);

  rehearse_and_run(
      rehearse, [] { ptx::await_copy_groups<0>(); },
      [&](bool live) {
        normalize(op.norm, norm_weight, first_token, tokens, rows, live);
        __syncthreads();
        if (warp < segments) {
          // In a rehearsal the weights may still be on their way.
          const float2 products = multiply(live ? weights : rows, live ? kBlockExperts : 1, rows,
                                           tokens, segment_length);
          if (lane % 4 < kBlockTokens / 2) {
            sums[warp][lane / 4][lane % 4 * 2] = products.x;
            sums[warp][lane / 4][lane % 4 * 2 + 1] = products.y;
          }
        }
        __syncthreads();

        const int expert = threadIdx.x % kBlockExperts;
        const int token = threadIdx.x / kBlockExperts;
        if (token >= tokens || first_expert + expert >= router.rows) return;
        float total = 0;
#pragma unroll
        for (int segment = 0; segment < kMostSegments; ++segment) {
          total += segment < segments ? sums[segment][expert][token] : 0;
        }
        if (scores_first(op.choose)) {
          const bool sigmoid = op.choose.rule.scoring == Scoring::kSigmoid;
          total = sigmoid ? sigmoid_score(total) : softplus_score(total);
        }
        total = __uint_as_float(ptx::settled(__float_as_uint(total)));
        if (live) op.router.out.row<float>(first_token + token)[first_expert + expert] = total;
      });
}

constexpr int kNotHeld = INT_MAX;

// GroupChoices by a block with a thread for each choice, which counts those that come before it.
// `experts` are counted from the first that is held.
__device__ void group(const GroupChoices& op, const int* experts, int tile_rows, bool live) {
  __shared__ uint32_t starts_tile[kMostChoices / kWarp];  // a bit for each row
  if (threadIdx.x < kMostChoices / kWarp) starts_tile[threadIdx.x] = 0;
  __syncthreads();
  const int count = op.batch.choices.count();
  const ExpertOrder order(op.batch.order, count);
  const int index = threadIdx.x;
  const int own = index < count ? experts[index] : kNotHeld;
  int row = 0;
  int earlier = 0;
  int rows = 0;
  if (own != kNotHeld) {
#pragma unroll 6
    for (int other = 0; other < count; ++other) {
      row += experts[other] < own;
      rows += experts[other] == own;
      earlier += experts[other] == own && other < index;
    }
    row += earlier;
    if (live) order.choice_of_row()[row] = index;
  }
  const bool starts = own != kNotHeld && earlier % tile_rows == 0;
  if (starts) atomicOr(&starts_tile[row / kWarp], 1u << row % kWarp);
  const int held = __syncthreads_count(own != kNotHeld);

  const auto tiles_before = [&](int end) {
    uint32_t tiles = 0;
#pragma unroll 1
    for (int first = 0; first < end; first += kWarp) {
      tiles += __popc(starts_tile[first / kWarp] << max(first + kWarp - end, 0));
    }
    return tiles;
  };
  const bool last = index == blockDim.x - 1;
  const int tile = ptx::settled(starts ? tiles_before(row) : 0);
  const int tiles = ptx::settled(last ? tiles_before(held) : 0);
  if (!live) return;
  if (last) {
    order.row_count() = held;
    order.tile_count() = tiles;
  }
  if (!starts) return;
  order.tiles()[tile] = {own, row, min(tile_rows, rows - earlier), index};
  if (op.loads && earlier == 0) add_batch(op.loads[own], rows);
}

template <int kEach>
__global__ void __launch_bounds__(kMaxNormThreads)
    finish_routing(const __grid_constant__ RouteTokens op, int tile_rows, bool rehearse) {
  const AddNorm& norm = op.norm;
  const int tokens = norm.out.rows;
  if (blockIdx.x < tokens) {
    return normalize_row(norm, [&](int column) {
      return widen(
          load_octet_bits(norm.x.row<bf16>(blockIdx.x) + column, norm.out.columns - column));
    });
  }
  __shared__ int experts[kMostChoices];
  const ChooseExperts& choose = op.choose;
  const Range held = op.group.batch.held;
  const int lane = threadIdx.x % kWarp;
  ptx::admit_next_kernel();
  const WarpChooser<kEach> chooser(choose, scores_first(choose));
  rehearse_and_run(
      rehearse, [] {},
      [&](bool live) {
#pragma unroll 1
        for (int token = threadIdx.x / kWarp; token < tokens; token += blockDim.x / kWarp) {
          const bool padding = choose.slots && choose.slots[token] < 0;
          // A rehearsal takes the norm's weights for logits.
          ExpertChoice choice = chooser.choose(live ? choose.logits.row<float>(token) : norm.weight,
                                               live ? choose.table : ExpertTable{}, token);
          if (padding) choice = {};
          if (lane < choose.rule.chosen) {
            if (live) choose.out.of(token)[lane] = choice;
            const bool is_held = choice.expert >= held.begin && choice.expert < held.end;
            experts[token * choose.rule.chosen + lane] =
                is_held ? choice.expert - static_cast<int>(held.begin) : kNotHeld;
          }
        }
        group(op.group, experts, tile_rows, live);
      });
}

int block_tokens_of(const RouteTokens& op) {
  return ceil_div(op.norm.out.rows, kMostTokens / kBlockTokens);
}

int shared_bytes(const RouteTokens& op) {
  const int pitch = pitch_of(norm_threads(op.norm.out.columns));
  return (kBlockExperts + block_tokens_of(op)) * pitch * static_cast<int>(sizeof(uint4));
}

// What is left beside the kernel's fixed arrays.
int most_shared_bytes(const GpuFacts& gpu) { return gpu.block_shared_bytes - 4096; }

}  // namespace

bool fuses_wide(const Queue& queue, const RouteTokens& op) {
  const AddNorm& norm = op.norm;
  const ConstTensor& router = op.router.weight;
  return norm.out.rows <= kMostTokens && router.dtype == DType::kBF16 &&
         router.rows <= kMostExperts && router.columns <= kMaxNormThreads * Octet::kSize &&
         router.columns % Octet::kSize == 0 &&
         input_segment_length(shape_of(op.router)) > kWarpColumns &&
         op.choose.out.count() <= norm_threads(router.columns) &&
         shared_bytes(op) <= most_shared_bytes(queue.gpu) && rows_aligned(router, 16) &&
         rows_aligned(norm.x, 16) && rows_aligned(norm.residual, 16);
}

cudaError_t enqueue_wide(const Queue& queue, const RouteTokens& op) {
  const ConstTensor& router = op.router.weight;
  const int tokens = op.norm.out.rows;
  const int threads = norm_threads(router.columns);
  const int block_tokens = block_tokens_of(op);
  // Larger blocks may find no room beside earlier kernels, and then a rehearsal only delays them.
  const bool rehearse = queue.overlap && block_tokens == 1;
  const dim3 blocks(ceil_div(router.rows, kBlockExperts), ceil_div(tokens, block_tokens));
  cudaError_t error = cudaFuncSetAttribute(
      score_tokens, cudaFuncAttributeMaxDynamicSharedMemorySize, most_shared_bytes(queue.gpu));
  if (error) return error;
  error = launch(queue, score_tokens, {blocks, threads, shared_bytes(op)}, op, block_tokens,
                 input_segment_length(shape_of(op.router)), rehearse);
  if (error) return error;
  const auto finish = experts_of_lane(router.rows) == 4 ? finish_routing<4> : finish_routing<8>;
  return launch(queue, finish, {dim3(tokens + 1), threads}, op,
                plan_of(op.group.batch, queue.gpu).tile_rows, rehearse);
}

}  // namespace lockstep
