#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/values.cuh"

namespace lockstep {
namespace {

constexpr int kHeadsPerBlock = 8;

// A lane's share of a head: dimensions 2 * lane and 2 * lane + 1 of each half.
struct Halves {
  float2 low, high;
};

__device__ Halves load_halves(const float* row, int at, int half) {
  return {{row[at], row[at + 1]}, {row[half + at], row[half + at + 1]}};
}

__device__ Halves normalise(Halves x, Halves weight, int head_dim, float epsilon) {
  const float squares =
      fmaf(x.low.x, x.low.x, x.low.y * x.low.y) + fmaf(x.high.x, x.high.x, x.high.y * x.high.y);
  const float scale = rsqrtf(reduce_lanes(squares, Sum{}) / static_cast<float>(head_dim) + epsilon);
  return {{x.low.x * scale * weight.low.x, x.low.y * scale * weight.low.y},
          {x.high.x * scale * weight.high.x, x.high.y * scale * weight.high.y}};
}

__device__ Halves rotate(Halves x, float2 cos, float2 sin) {
  return {{fmaf(x.low.x, cos.x, -x.high.x * sin.x), fmaf(x.low.y, cos.y, -x.high.y * sin.y)},
          {fmaf(x.high.x, cos.x, x.low.x * sin.x), fmaf(x.high.y, cos.y, x.low.y * sin.y)}};
}

// A warp per head of q, k or v.
__global__ void __launch_bounds__(kHeadsPerBlock* kWarp) rope_cache(RopeCache op) {
  ptx::admit_next_kernel();
  const auto [heads, kv_heads, head_dim, window] = op.shape;
  const int token = blockIdx.x;
  const int head = blockIdx.y * kHeadsPerBlock + threadIdx.x / kWarp;
  const int half = head_dim / 2;
  const int at = threadIdx.x % kWarp * 2;
  const int slot = op.slots[token];
  const bool idle = slot < 0 || head >= heads + 2 * kv_heads;
  const bool holds = !idle && at < half;
  const bool is_query = head < heads;
  const bool is_value = head >= heads + kv_heads;
  const float* const norm = is_query ? op.query_norm : op.key_norm;

  Halves turn{}, weight{};
  if (holds && !is_value) {
    turn = load_halves(op.rotations.row<float>(op.positions[token]), at, half);
    if (norm) weight = load_halves(norm, at, half);
  }
  ptx::await_earlier_kernels();
  if (idle) return;

  bf16* const source = op.qkv.row<bf16>(token) + head * head_dim;
  Halves x{};
  if (holds) x = {unpack(load_pair(source + at)), unpack(load_pair(source + half + at))};
  if (!is_value) {
    if (norm) x = normalise(x, weight, head_dim, op.epsilon);
    x = rotate(x, turn.low, turn.high);
  }
  if (!holds) return;

  bf16* target = source;
  if (!is_query) {
    const int64_t row = cache_row(slot, (head - heads) % kv_heads, kv_heads);
    target = is_value ? op.cache.values.row<bf16>(row) : op.cache.keys.row<bf16>(row);
  }
  store_pair(target + at, pack(x.low.x, x.low.y));
  store_pair(target + half + at, pack(x.high.x, x.high.y));
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const RopeCache& op) {
  LS_CHECK(op.shape.head_dim % 4 == 0 && op.shape.head_dim <= kMaxHeadDim);
  LS_CHECK(rows_aligned(op.qkv, 4));
  const dim3 blocks(op.qkv.rows, ceil_div(op.shape.heads + 2 * op.shape.kv_heads, kHeadsPerBlock));
  return launch(queue, rope_cache, {blocks, kHeadsPerBlock * kWarp}, op);
}

}  // namespace lockstep
