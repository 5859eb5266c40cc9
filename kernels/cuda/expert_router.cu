// All of RouteTokens in one kernel, for a few tokens, where each kernel's start is most of its
// cost.
//
// The grid is one cluster. Every block normalises every token, and multiplies it by 16 experts'
// rows of the router. A warp's share of the norm is one of the router's input segments, so it holds
// those weights in registers, loaded while earlier kernels run. The first block gets all the sums,
// and chooses and groups. The last writes the norm's results.

#include <algorithm>

#include "kernels/cuda/expert_choice.cuh"
#include "kernels/cuda/expert_kernels.h"
#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/barrier.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/ptx/remote_store.cuh"

namespace lockstep {
namespace {

constexpr int kMaxTokens = 8;
constexpr int kBlockExperts = 16;
constexpr int kMaxBlocks = 8;  // of a portable cluster
constexpr int kMostExperts = kMaxBlocks * kBlockExperts;
constexpr int kSegment = kWarp * Octet::kSize;
constexpr int kMaxSegments = 16;
static_assert(kMaxTokens <= kShortestExpertTile);  // so an expert has one tile

// In 16-byte pieces. A token's row is one piece longer than it needs, so that rows fall in
// different banks.
struct RouterMemory {
  constexpr RouterMemory(int tokens, int threads)
      : pitch(threads + 1),
        normalized(tokens * pitch),
        sums(2 * normalized),
        end(sums + threads / kWarp * tokens * kMostExperts / 4) {}

  int pitch;
  int normalized;  // [token][pitch] bf16, after the residuals, which are alike
  int sums;        // [segment][token][kMostExperts] float32
  int end;
};

#if __CUDA_ARCH__ >= 900
constexpr int kSteps = kSegment / 16;

using SegmentWeights = uint32_t[kSteps][4];

__device__ void load_weights(const ConstTensor& router, SegmentWeights& weights) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int i = 0; i < kSteps * 4; ++i) {
    const int row = blockIdx.x * kBlockExperts + i % 2 * 8 + lane / 4;
    const int column = threadIdx.x / kWarp * kSegment + i / 2 * 8 + lane % 4 * 2;
    const bool inside = row < router.rows && column < router.columns;
    weights[i / 4][i % 4] = inside ? load_pair(router.row<bf16>(row) + column) : 0;
  }
}

// This thread's octet of a row that starts on 16 bytes.
template <class Byte>
__device__ auto* own_octet(const BasicTensor<Byte>& tensor, int token) {
  using Piece = std::conditional_t<std::is_const_v<Byte>, const uint4, uint4>;
  return reinterpret_cast<Piece*>(tensor.template row<bf16>(token)) + threadIdx.x;
}

// kAtOnce tokens have no branch between them, so that their latencies overlap. Slots past the last
// token repeat it.
template <int kAtOnce>
__device__ void normalize(const AddNorm& op, Octet weight, uint4* shared, RouterMemory at) {
  __shared__ float squares[kAtOnce == 1 ? 1 : kMaxTokens][kWarp];
  const int lane = threadIdx.x % kWarp;
  const int tokens = kAtOnce == 1 ? 1 : op.out.rows;
  const bool inside = threadIdx.x * Octet::kSize < op.out.columns;
#pragma unroll 1
  for (int first = 0; first < tokens; first += kAtOnce) {
    uint4 residual[kAtOnce];
    uint4 x[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int token = min(first + i, tokens - 1);
      residual[i] = inside ? *own_octet(op.residual, token) : uint4{};
      x[i] = inside && op.x ? *own_octet(op.x, token) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int token = min(first + i, tokens - 1);
      const Octet sum = op.x ? rounded_sum(widen(residual[i]), widen(x[i])) : widen(residual[i]);
      shared[token * at.pitch + threadIdx.x] = narrow(sum);
      const float of_warp = reduce_lanes(add_squares(0, sum), Sum{});
      if (lane == 0) squares[token][threadIdx.x / kWarp] = of_warp;
    }
  }
  __syncthreads();
#pragma unroll 1
  for (int first = 0; first < tokens; first += kAtOnce) {
    uint4 results[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int token = min(first + i, tokens - 1);
      const float total = reduce_lanes(lane < blockDim.x / kWarp ? squares[token][lane] : 0, Sum{});
      const Octet sum = widen(shared[token * at.pitch + threadIdx.x]);
      results[i] = narrow(normalized(sum, weight, norm_scale(op, total)));
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int own = min(first + i, tokens - 1) * at.pitch + threadIdx.x;
      shared[at.normalized + own] = inside ? results[i] : uint4{};
    }
  }
  __syncwarp();
}

// Token slots past the last token repeat it.
__device__ void multiply(const SegmentWeights& weights, const uint4* normalized, int pitch,
                         int tokens, uint32_t all_sums, uint32_t barrier) {
  const int lane = threadIdx.x % kWarp;
  const int segment = threadIdx.x / kWarp;
  const uint32_t row = ptx::shared_address(normalized + min(lane % 8, tokens - 1) * pitch +
                                           segment * kWarp + lane / 8);
  float sums[4] = {};
#pragma unroll
  for (int step = 0; step < kSteps; step += 2) {
    uint32_t x[4];
    ptx::load_blocks(x, row + step * 32);
    ptx::mma(sums, weights[step], x[0], x[1]);
    ptx::mma(sums, weights[step + 1], x[2], x[3]);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int token = lane % 4 * 2 + i % 2;
    const int expert = blockIdx.x * kBlockExperts + i / 2 * 8 + lane / 4;
    const int place = (segment * tokens + token) * kMostExperts + expert;
    if (token < tokens) ptx::store_remotely(all_sums + place * 4, sums[i], barrier);
  }
}

// Adds a token's segments in order, into the first. Zeros for absent ones change no choice.
template <int kSegments>
__device__ void add_segments(float* logits, int tokens) {
  float4* const own = reinterpret_cast<float4*>(logits) + threadIdx.x % kWarp;
  float4 total = *own;
#pragma unroll
  for (int segment = 1; segment < kSegments; ++segment) {
    const bool exists = segment < blockDim.x / kWarp;
    const float4 more = exists ? own[segment * tokens * kMostExperts / 4] : float4{};
    total = {total.x + more.x, total.y + more.y, total.z + more.z, total.w + more.w};
  }
  *own = total;
  __syncwarp();
}

// Bit t of byte e of `takers` says that token t chose held expert e. Each warp places the choices
// of its own tokens.
__device__ void place(const GroupChoices& op, const uint32_t* takers, int token, int expert) {
  const int lane = threadIdx.x % kWarp;
  // Lane l counts experts 4l to 4l + 3: rows in the low half of a word, and tiles in the high.
  const auto count = [](uint32_t bits) { return __popc(bits) | __popc(__vsetne4(bits, 0)) << 16; };
  const uint32_t own = takers[lane];
  int through = count(own);
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int more = __shfl_up_sync(kAllLanes, through, distance);
    if (lane >= distance) through += more;
  }
  const ExpertOrder order(op.batch.order, op.batch.choices.count());
  if (token == 0 && lane == kWarp - 1) {
    order.row_count() = through & 0xffff;
    order.tile_count() = through >> 16;
  }
  const uint32_t from = __shfl_sync(kAllLanes, own, expert / 4) >> (expert & 3) * 8;
  const int before = __shfl_sync(kAllLanes, through, expert / 4) - count(from);
  if (expert < 0) return;
  const int index = token * op.batch.choices.chosen + lane;
  const int first_row = before & 0xffff;
  const int earlier = __popc(from & ((1 << token) - 1));
  order.choice_of_row()[first_row + earlier] = index;
  if (earlier > 0) return;
  const int rows = __popc(from & 0xff);
  order.tiles()[before >> 16] = {expert, first_row, rows, index};
  if (op.loads) add_batch(op.loads[expert], rows);
}
#endif

__global__ void __launch_bounds__(kMaxSegments* kWarp)
    route_tokens([[maybe_unused]] const __grid_constant__ RouteTokens op) {
#if __CUDA_ARCH__ >= 900
  extern __shared__ uint4 router_shared[];
  __shared__ uint32_t takers[kMostExperts / 4];
  __shared__ int held_experts[kMaxTokens][kWarp];
  __shared__ uint64_t all_summed;
  const uint32_t barrier = ptx::shared_address(&all_summed);
  const int lane = threadIdx.x % kWarp;
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  const int warps = blockDim.x / kWarp;
  const int tokens = op.norm.out.rows;
  const int column = threadIdx.x * Octet::kSize;
  const RouterMemory at(tokens, blockDim.x);
  float* const sums = reinterpret_cast<float*>(router_shared + at.sums);

  ptx::admit_next_kernel();
  SegmentWeights weights;
  load_weights(op.router.weight, weights);
  const Octet norm_weight = load_octet(op.norm.weight + column, op.norm.out.columns - column);
  const WarpChooser<experts_of_lane(kMostExperts), true> chooser(op.choose);
  const uint32_t padding =
      __ballot_sync(kAllLanes, op.choose.slots && lane < tokens && op.choose.slots[lane] < 0);
  if (threadIdx.x < kWarp) takers[lane] = 0;
  if (threadIdx.x == 0) {
    ptx::init_barrier(barrier, 1);
    ptx::arrive_expecting(barrier, gridDim.x * kBlockExperts * warps * tokens * sizeof(float));
  }
  ptx::arrive_in_cluster<true>();
  ptx::await_cluster();
  ptx::await_earlier_kernels();

  tokens == 1 ? normalize<1>(op.norm, norm_weight, router_shared, at)
              : normalize<4>(op.norm, norm_weight, router_shared, at);
  ptx::arrive_in_cluster();
  multiply(weights, router_shared + at.normalized, at.pitch, tokens,
           ptx::in_first_block(ptx::shared_address(sums)), ptx::in_first_block(barrier));
  ptx::await_cluster();  // no block has yet to read what the norm overwrites

  if (blockIdx.x == gridDim.x - 1 && column < op.norm.out.columns) {
#pragma unroll 1
    for (int token = 0; token < tokens; ++token) {
      const int own = token * at.pitch + threadIdx.x;
      *own_octet(op.norm.residual, token) = router_shared[own];
      *own_octet(op.norm.out, token) = router_shared[at.normalized + own];
    }
  }
  if (blockIdx.x != 0) return;

  const Range held = op.group.batch.held;
  ptx::await(barrier, 0);
  for (int token = warp; token < tokens; token += warps) {
    float* const logits = sums + token * kMostExperts;
    warps <= kMaxSegments / 2 ? add_segments<kMaxSegments / 2>(logits, tokens)
                              : add_segments<kMaxSegments>(logits, tokens);
    ExpertChoice choice = chooser.choose(logits, op.choose.table, token);
    if (lane >= op.choose.rule.chosen || padding >> token & 1) choice = {};
    if (lane < op.choose.rule.chosen) op.choose.out.of(token)[lane] = choice;
    const bool is_held = choice.expert >= held.begin && choice.expert < held.end;
    const int expert = is_held ? choice.expert - static_cast<int>(held.begin) : -1;
    if (is_held) atomicOr(&takers[expert / 4], 1u << (expert % 4 * 8 + token));
    held_experts[token][lane] = expert;
  }
  __syncthreads();
  for (int token = warp; token < tokens; token += warps) {
    place(op.group, takers, token, held_experts[token][lane]);
  }
#endif
}

int shared_bytes(int tokens, int columns) {
  return RouterMemory(tokens, norm_threads(columns)).end * static_cast<int>(sizeof(uint4));
}

// What is left beside the kernel's fixed arrays.
int most_shared_bytes(const GpuFacts& gpu) { return gpu.block_shared_bytes - 4096; }

}  // namespace

cudaError_t configure_router(const GpuFacts& gpu) {
  return cudaFuncSetAttribute(route_tokens, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              most_shared_bytes(gpu));
}

bool fuses(const Queue& queue, const RouteTokens& op) {
  const AddNorm& norm = op.norm;
  const ConstTensor& router = op.router.weight;
  return queue.overlap && has_plain_rule(op.choose) && norm.out.rows <= kMaxTokens &&
         router.dtype == DType::kBF16 && router.rows <= kMostExperts &&
         router.columns <= kMaxSegments * kSegment && router.columns % Octet::kSize == 0 &&
         input_segment_length(shape_of(op.router)) == kSegment &&
         shared_bytes(norm.out.rows, router.columns) <= most_shared_bytes(queue.gpu) &&
         rows_aligned(router, 4) && rows_aligned(norm.x, 16) && rows_aligned(norm.residual, 16) &&
         rows_aligned(norm.out, 16);
}

cudaError_t enqueue(const Queue& queue, const RouteTokens& op) {
  const ConstTensor& router = op.router.weight;
  const int blocks = std::max(ceil_div(router.rows, kBlockExperts), 2);
  const Grid grid{dim3(blocks), norm_threads(router.columns),
                  shared_bytes(op.norm.out.rows, router.columns), blocks};
  return launch(queue, route_tokens, grid, op);
}

}  // namespace lockstep
