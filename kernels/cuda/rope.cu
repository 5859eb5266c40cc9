#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/rope.cuh"

namespace lockstep {
namespace {

constexpr int kWarps = 4;
constexpr int kHeadsPerWarp = 4;  // so that a prompt keeps enough loads in flight

// A warp takes a few of a token's heads of q, k and v.
template <bool kE4M3>
__global__ void __launch_bounds__(kWarps* kWarp) rope_cache(const __grid_constant__ RopeCache op) {
  ptx::admit_next_kernel();
  const auto [heads, kv_heads, head_dim, window] = op.shape;
  const int token = blockIdx.x;
  const int first = (blockIdx.y * kWarps + threadIdx.x / kWarp) * kHeadsPerWarp;
  const int slot = op.slots[token];
  const int count = slot < 0 ? 0 : heads + (op.cache.values ? 2 : 1) * kv_heads - first;
  const int position = slot < 0 ? 0 : op.positions[token];
  const HeadLane lane(head_dim, op.rotations.columns);
  const HeadTurn query_turn = load_turn(op, position, op.query_norm, lane);
  const HeadTurn key_turn = load_turn(op, position, op.key_norm, lane);
  ptx::await_earlier_kernels();

  bf16* const source = op.qkv.row<bf16>(token) + first * head_dim + lane.at;
  HeadPairs x[kHeadsPerWarp] = {};
#pragma unroll
  for (int i = 0; i < kHeadsPerWarp; ++i) {
    if (i < count) x[i] = load_head(source + i * head_dim, lane);
  }
#pragma unroll
  for (int i = 0; i < kHeadsPerWarp; ++i) {
    if (i >= count) break;
    const int key = first + i - heads;
    if (key < 0) {
      store_head<false>(source + i * head_dim, query_turn(op, x[i]), lane);
    } else if (key < kv_heads) {
      store_head<kE4M3>(cached_head<kE4M3>(op, false, slot, key, lane),
                        to_cached<kE4M3>(key_turn(op, x[i]), op.cache.key_scale), lane);
    } else {
      store_head<kE4M3>(cached_head<kE4M3>(op, true, slot, key - kv_heads, lane),
                        to_cached<kE4M3>(x[i], op.cache.value_scale), lane);
    }
  }
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const RopeCache& op) {
  LS_CHECK(op.shape.head_dim % 4 == 0 && op.shape.head_dim <= kMaxHeadDim);
  LS_CHECK(rows_aligned(op.qkv, 4) && op.rotations.columns % 4 == 0);
  const int heads = op.qkv.columns / op.shape.head_dim;
  const dim3 blocks(op.qkv.rows, ceil_div(heads, kWarps * kHeadsPerWarp));
  const auto kernel = op.cache.keys.dtype == DType::kE4M3 ? rope_cache<true> : rope_cache<false>;
  return launch(queue, kernel, {blocks, kWarps * kWarp}, op);
}

}  // namespace lockstep
