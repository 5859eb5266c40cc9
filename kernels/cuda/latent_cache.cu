// CacheLatents and RotateHeads.

#include "kernels/cuda/latent_kernels.h"
#include "kernels/cuda/latent_norm.cuh"

namespace lockstep {
namespace {

constexpr int kRotateWarps = 4;
constexpr int kRotateWarpHeads = 4;  // so that a prompt keeps enough loads in flight

// Waits for the earlier kernels, and writes the rotation of `x` to `out`.
__device__ void write_rotated(const bf16* x, const Rotary& rotary, int token, bf16* out) {
  const int position = rotary.positions[token];
  for (int pair = static_cast<int>(threadIdx.x); pair < rotary.size() / 2; pair += kCacheThreads) {
    const RotaryTurn turn(rotary, position, pair);
    const int a = rotary.first_of(pair), b = rotary.second_of(pair);
    ptx::await_earlier_kernels();
    turn.store(__bfloat162float(x[a]), __bfloat162float(x[b]), out[a], out[b]);
  }
}

// Two elements of an index key, with all that they need but their values. The rotated pairs come
// first, and then neighbours. An element past the key's end is its last once more.
struct KeyPair {
  int a, b;
  bool turns;
  RotaryTurn turn;
  float2 norm, bias;

  __device__ KeyPair(const CacheLatents::IndexKey& key, int position, int pair)
      : turns(pair < key.rotary.size() / 2), turn(key.rotary, position, pair) {
    a = turns ? key.rotary.first_of(pair) : min(2 * pair, key.x.columns - 1);
    b = turns ? key.rotary.second_of(pair) : min(2 * pair + 1, key.x.columns - 1);
    norm = {key.norm[a], key.norm[b]};
    bias = {key.bias[a], key.bias[b]};
  }
};

// Waits for the earlier kernels too.
__device__ void write_index_key(const CacheLatents::IndexKey& key, int token, float epsilon,
                                bf16* out) {
  const int thread = static_cast<int>(threadIdx.x), columns = key.x.columns;
  const int position = key.rotary.positions[token];
  const bf16* const row = key.x.row<bf16>(token);
  const auto x = [&](int column) { return __bfloat162float(row[column]); };
  const KeyPair first(key, position, thread);
  ptx::await_earlier_kernels();

  float sum = 0, squares = 0;
  for (int column = thread; column < columns; column += kCacheThreads) sum += x(column);
  const float mean = reduce_block(sum, Sum{}) / static_cast<float>(columns);
  for (int column = thread; column < columns; column += kCacheThreads) {
    squares = fmaf(x(column) - mean, x(column) - mean, squares);
  }
  const float scale = rsqrtf(reduce_block(squares, Sum{}) / static_cast<float>(columns) + epsilon);
  for (int i = thread; 2 * i < columns; i += kCacheThreads) {
    const KeyPair pair = i == thread ? first : KeyPair(key, position, i);
    const float a = fmaf((x(pair.a) - mean) * scale, pair.norm.x, pair.bias.x);
    const float b = fmaf((x(pair.b) - mean) * scale, pair.norm.y, pair.bias.y);
    if (pair.turns) {
      pair.turn.store(a, b, out[pair.a], out[pair.b]);
    } else {
      out[pair.a] = __float2bfloat16(a);
      out[pair.b] = __float2bfloat16(b);
    }
  }
}

// A token's parts have a block each, so that none waits for another's loads.
enum TokenPart { kQueryPart, kLatentPart, kRotaryPart, kIndexPart, kTokenParts };

__global__ void __launch_bounds__(kCacheThreads)
    cache_latents(const __grid_constant__ CacheLatents op) {
  ptx::admit_next_kernel();
  const int token = static_cast<int>(blockIdx.x);
  const int slot = op.slots[token];
  const int latent = op.latent.x.columns - op.latent.rotary.size();
  const bf16* const x = op.latent.x.row<bf16>(token);
  if (blockIdx.y == kQueryPart && op.query.x) {
    bf16* const query = op.query.x.row<bf16>(token);
    write_rms_norm(query, op.query.norm, op.query.x.columns, op.epsilon, query);
  } else if (blockIdx.y == kLatentPart && slot >= 0) {
    write_rms_norm(x, op.latent.norm, latent, op.epsilon, op.latent.cache.row<bf16>(slot));
  } else if (blockIdx.y == kRotaryPart && slot >= 0) {
    write_rotated(x + latent, op.latent.rotary, token, op.latent.cache.row<bf16>(slot) + latent);
  } else if (blockIdx.y == kIndexPart && slot >= 0 && op.index.x) {
    write_index_key(op.index, token, op.epsilon, op.index.cache.row<bf16>(slot));
  } else {
    ptx::await_earlier_kernels();
  }
}

// A warp takes a few of a token's heads, and a lane the same pairs of each.
__global__ void __launch_bounds__(kRotateWarps* kWarp)
    rotate_heads(const __grid_constant__ RotateHeads op, int heads) {
  ptx::admit_next_kernel();
  const int first = (blockIdx.y * kRotateWarps + threadIdx.x / kWarp) * kRotateWarpHeads;
  const int position = op.rotary.positions[blockIdx.x];
  bf16* const x = op.x.row<bf16>(blockIdx.x) + first * op.head_dim;
  for (int pair = threadIdx.x % kWarp; pair < op.rotary.size() / 2; pair += kWarp) {
    const RotaryTurn turn(op.rotary, position, pair);
    bf16* const a = x + op.rotary.first_of(pair);
    bf16* const b = x + op.rotary.second_of(pair);
    ptx::await_earlier_kernels();
    bf16 before[kRotateWarpHeads][2] = {};
#pragma unroll
    for (int i = 0; i < kRotateWarpHeads; ++i) {
      if (first + i >= heads) continue;
      before[i][0] = a[i * op.head_dim];
      before[i][1] = b[i * op.head_dim];
    }
#pragma unroll
    for (int i = 0; i < kRotateWarpHeads; ++i) {
      if (first + i >= heads) continue;
      turn.store(__bfloat162float(before[i][0]), __bfloat162float(before[i][1]), a[i * op.head_dim],
                 b[i * op.head_dim]);
    }
  }
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const CacheLatents& op) {
  return launch(queue, cache_latents, {dim3(op.latent.x.rows, kTokenParts), kCacheThreads}, op);
}

cudaError_t enqueue(const Queue& queue, const RotateHeads& op) {
  const int heads = op.x.columns / op.head_dim;
  const dim3 blocks(op.x.rows, std::max(1, ceil_div(heads, kRotateWarps * kRotateWarpHeads)));
  return launch(queue, rotate_heads, {blocks, kRotateWarps * kWarp}, op, heads);
}

}  // namespace lockstep
