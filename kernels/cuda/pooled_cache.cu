// CacheWindow and PoolRows. A block makes one row, and a thread two neighbours of it.

#include <numbers>

#include "kernels/cuda/latent_norm.cuh"
#include "kernels/cuda/pooled_kernels.h"
#include "kernels/cuda/ptx/early_reads.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/plan/pooled_tiling.h"

namespace lockstep {
namespace {

static_assert(kWidestPooledRow <= 2 * kCacheThreads);
constexpr int kCopiedColumns = kCacheThreads * Octet::kSize;  // by one block
constexpr int kInputsAtOnce = 8;                              // changing it changes the bits

// The norm and the rotation of a thread's pair. It reads only weights, so it can be made early.
class RowEnding {
 public:
  __device__ RowEnding(const float* norm, int columns, const Rotary& rotary, int position)
      : columns_(columns),
        pair_(static_cast<int>(threadIdx.x) - (columns - rotary.size()) / 2),
        turn_(rotary, position, max(pair_, 0)),
        norm_{norm[column()], norm[column() + 1]} {}

  // Threads past the row's end read its first pair, and count for nothing.
  __device__ int column() const { return in_row() ? 2 * static_cast<int>(threadIdx.x) : 0; }

  // By the whole block.
  __device__ void store(float2 x, float epsilon, bf16* row) const {
    const float squares = reduce_block(in_row() ? fmaf(x.y, x.y, x.x * x.x) : 0.0f, Sum{});
    const float scale = rsqrtf(squares / static_cast<float>(columns_) + epsilon);
    x = {x.x * scale * norm_.x, x.y * scale * norm_.y};
    if (pair_ >= 0) x = turn_(x);
    if (in_row()) store_pair(row + column(), pack(x.x, x.y));
  }

 private:
  __device__ bool in_row() const { return 2 * static_cast<int>(threadIdx.x) < columns_; }

  int columns_;
  int pair_;  // among the rotated ones; negative before them
  RotaryTurn turn_;
  float2 norm_;
};

// In decode a token's slots are cold, and the next kernel would wait for their addresses to be
// translated.
__device__ void expect_store(const bf16* row) {
  if (threadIdx.x == 0) ptx::prefetch_bytes(row, 16);
}

__device__ void cache_row(const CacheWindow::Row& row, int token, float epsilon) {
  const int slot = row.slots[token];
  const RowEnding ending(row.norm, row.x.columns, row.rotary, row.rotary.positions[token]);
  const bf16* const x = row.x.row<bf16>(token) + ending.column();
  bf16* const out = row.cache.row<bf16>(max(slot, 0));
  expect_store(out);
  ptx::await_earlier_kernels();
  if (slot >= 0) ending.store({__bfloat162float(x[0]), __bfloat162float(x[1])}, epsilon, out);
}

__device__ void cache_inputs(const CacheWindow::PoolInputs& inputs, int token, int first) {
  const int slot = inputs.slots[token];
  const int column = first + static_cast<int>(threadIdx.x) * Octet::kSize;
  bf16* const out = inputs.cache.row<bf16>(max(slot, 0)) + column;
  expect_store(out);
  ptx::await_earlier_kernels();
  const int left = inputs.x.columns - column;
  if (slot < 0 || left <= 0) return;
  store_octet(out, left, load_octet(inputs.x.row<bf16>(token) + column, left));
}

// A token's parts have a block each, so that none waits for another's loads.
enum WindowPart { kQueryPart, kRowPart, kFirstInputPart };

__global__ void __launch_bounds__(kCacheThreads)
    cache_window(const __grid_constant__ CacheWindow op) {
  ptx::admit_next_kernel();
  const int token = static_cast<int>(blockIdx.x), part = static_cast<int>(blockIdx.y);
  if (part >= kFirstInputPart) {
    cache_inputs(op.inputs, token, (part - kFirstInputPart) * kCopiedColumns);
  } else if (part == kRowPart) {
    cache_row(op.row, token, op.epsilon);
  } else if (op.query.x) {
    bf16* const query = op.query.x.row<bf16>(token);
    write_rms_norm(query, op.query.norm, op.query.x.columns, op.epsilon, query);
  }
}

// What one token gives to a pooled row, as offsets in elements.
struct PoolInput {
  int64_t values, gates;
  int biases;
};

// The online softmax of one column.
struct ColumnPool {
  float m = -INFINITY, l = 0, o = 0;

  __device__ void add(const float (&values)[kInputsAtOnce], const float (&gates)[kInputsAtOnce]) {
    float highest = m;
#pragma unroll
    for (const float gate : gates) highest = fmaxf(highest, gate);
    const auto weight_of = [shift = softmax_shift(highest)](float gate) {
      return ptx::exp2((gate - shift) * std::numbers::log2e_v<float>);
    };
    l *= weight_of(m);
    o *= weight_of(m);
    m = highest;
#pragma unroll
    for (int i = 0; i < kInputsAtOnce; ++i) {
      const float weight = weight_of(gates[i]);
      l += weight;
      o = fmaf(weight, values[i], o);
    }
  }
};

// Lists what the tokens give to `row`, the oldest first, and has it brought into L2: a block takes
// its inputs a few at a time, and in decode most were written many steps ago. Returns their count.
__device__ int list_inputs(const PoolRows& op, const PoolRows::Pool& pool, int token, int row,
                           PoolInput* inputs) {
  const int width = pool.cache.columns;
  const int earlier = op.overlap && row > 0 ? op.rate : 0;
  for (int i = static_cast<int>(threadIdx.x); i < earlier + op.rate; i += kCacheThreads) {
    const int64_t slot = op.inputs.slot(token, row * op.rate - earlier + i);
    const int half = op.overlap && i >= earlier ? width : 0;
    const PoolInput input{slot * pool.values.stride + half, slot * pool.gates.stride + half,
                          i % op.rate * pool.gates.columns + half};
    inputs[i] = input;
    ptx::prefetch_bytes(pool.values.row<bf16>(0) + input.values, width * 2);
    ptx::prefetch_bytes(pool.gates.row<bf16>(0) + input.gates, width * 2);
    ptx::prefetch_bytes(pool.position_bias + input.biases, width * 4);
  }
  __syncthreads();
  return earlier + op.rate;
}

__device__ float2 pool_pair(const PoolRows::Pool& pool, const PoolInput* inputs, int count,
                            int column) {
  ColumnPool pools[2];
  for (int first = 0; first < count; first += kInputsAtOnce) {
    float values[2][kInputsAtOnce], gates[2][kInputsAtOnce];
#pragma unroll
    for (int i = 0; i < kInputsAtOnce; ++i) {
      const PoolInput& input = inputs[min(first + i, count - 1)];
      const float2 value = unpack(load_pair(pool.values.row<bf16>(0) + input.values + column));
      const float2 gate = unpack(load_pair(pool.gates.row<bf16>(0) + input.gates + column));
      const float2 bias =
          *reinterpret_cast<const float2*>(pool.position_bias + input.biases + column);
      // A repeat of the last input gets a weight of 0.
      const float mask = first + i < count ? 0.0f : -INFINITY;
      values[0][i] = value.x, values[1][i] = value.y;
      gates[0][i] = gate.x + bias.x + mask, gates[1][i] = gate.y + bias.y + mask;
    }
    pools[0].add(values[0], gates[0]);
    pools[1].add(values[1], gates[1]);
  }
  return {pools[0].o / pools[0].l, pools[1].o / pools[1].l};
}

// A block for each token and pool. Most have no row to make.
__global__ void __launch_bounds__(kCacheThreads, 2) pool_rows(const __grid_constant__ PoolRows op) {
  __shared__ PoolInput inputs[2 * kHighestPoolRate];
  ptx::admit_next_kernel();
  const int token = static_cast<int>(blockIdx.x);
  const int position = op.pages.positions[token];
  if (op.pages.is_padding(token) || (position + 1) % op.rate != 0) {
    if (token == 0) ptx::await_earlier_kernels();
    return;
  }
  const PoolRows::Pool& pool = op.pools[blockIdx.y];
  const int row = position / op.rate;
  bf16* const out = pool.cache.row<bf16>(op.pages.pooled_slot(token, row, op.rate));
  const RowEnding ending(pool.norm, pool.cache.columns, op.rotary, row * op.rate);
  expect_store(out);
  const int count = list_inputs(op, pool, token, row, inputs);
  ptx::await_earlier_kernels();
  ending.store(pool_pair(pool, inputs, count, ending.column()), op.epsilon, out);
}

void check_cache(ConstTensor cache) {
  LS_CHECK(rows_aligned(cache, 16) && cache.columns <= kWidestPooledRow);
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const CacheWindow& op) {
  check_cache(op.row.cache);
  LS_CHECK(rows_aligned(op.inputs.cache, 16));
  const int copies = op.inputs.x ? ceil_div(op.inputs.x.columns, kCopiedColumns) : 0;
  return launch(queue, cache_window, {dim3(op.row.x.rows, kFirstInputPart + copies), kCacheThreads},
                op);
}

cudaError_t enqueue(const Queue& queue, const PoolRows& op) {
  LS_CHECK(op.rate <= kHighestPoolRate);
  const int pools = op.pools[1].cache ? 2 : 1;
  for (int i = 0; i < pools; ++i) {
    const PoolRows::Pool& pool = op.pools[i];
    check_cache(pool.cache);
    LS_CHECK(rows_aligned(pool.values, 16) && rows_aligned(pool.gates, 16));
    LS_CHECK(reinterpret_cast<uintptr_t>(pool.position_bias) % 16 == 0);
  }
  return launch(queue, pool_rows, {dim3(op.tokens, pools), kCacheThreads}, op);
}

}  // namespace lockstep
