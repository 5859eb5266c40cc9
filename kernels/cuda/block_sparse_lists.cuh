#pragma once

// The Form of block_sparse_loop.cuh for BlockSparseAttention. A tile is a block of one head's
// queries. It makes one run, or two if the Unit's stages are half a block.
//
// A stage of fewer rows than it has room for begins with zeros, so nothing past a block's valid
// length is ever read.

#include "kernels/cuda/block_sparse_job.h"
#include "kernels/cuda/block_sparse_ring.cuh"
#include "kernels/cuda/block_sparse_softmax.cuh"

namespace lockstep {

__device__ inline void report_fault(const BlockSparseAttention& op, BlockSparseFault::Kind kind,
                                    int place, int32_t value) {
  atomicMin(reinterpret_cast<unsigned long long*>(op.fault),
            static_cast<unsigned long long>(BlockSparseFault::of(kind, place, value).bits));
}

template <class Unit>
class ListedBlocks {
 public:
  using Job = BlockSparseJob;

  __device__ explicit ListedBlocks(const Job& job) : job_(job) {}

  __device__ static void load(const Job& job, int tile, typename Unit::Loader& loader) {
    const BlockSparseAttention& op = job.op;
    int count = op.counts[tile];
    if (count < 0 || count > op.list_length) {
      if (leads_warp()) report_fault(op, BlockSparseFault::kCount, tile, count);
      count = 0;
    }
    for (int part = 0; part < op.shape.block / kRows; ++part) {
      const int run = 2 * tile + part;
      const Queries queries(op.shape, run);
      if (queries.rows <= 0) break;
      const Corner q = queries.corner(op.shape);
      loader.send_rows(StageNote::of(StageNote::kQueries, run), job.q, q.row, q.column,
                       queries.rows);
      load_keys(job, tile, count, queries, loader);
    }
  }

  __device__ static void hide(float (&scores)[Unit::kKeys / 8][4], uint32_t detail) {
    const int own = threadIdx.x % 4 * 2;
    const int first = static_cast<int>(detail % kRows) - own;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int last = own_row() + 8 * row + kRows - 1 - static_cast<int>(detail / kRows) - own;
#pragma unroll
      for (int i = 0; i < kRows / 4; ++i) {
        const int key = i / 2 * 8 + i % 2;
        if (key < first || key > last) scores[i / 2][2 * row + i % 2] = -INFINITY;
      }
    }
  }

  __device__ void take_result(int run, const AttentionState<2, Unit::kDim>& state) const {
    const BlockSparseAttention& op = job_.op;
    const Queries queries(op.shape, run);
    const Corner corner = queries.corner(op.shape);
    const bool odd = threadIdx.x % 2 != 0;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float l = reduce_lanes<4>(state.l[row], Sum{});
      const SoftmaxOutput output = output_or_zeros(l);
      const int query = own_row() + 8 * row - (kRows - queries.rows);
      const int64_t index = int64_t{corner.row + max(query, 0)} * (job_.q.matrix.columns / kDim) +
                            corner.column / kDim;
      // Neighbours swap pairs, so that four lanes fill a sector.
      bf16* const out = op.out.row<bf16>(index) + (odd ? 8 : 0) + threadIdx.x % 4 / 2 * 4;
#pragma unroll
      for (int block = 0; block < kDim / 8; block += 2) {
        const auto pair = [&](int i) {
          return pack(output(state.o[i][2 * row]), output(state.o[i][2 * row + 1]));
        };
        const uint32_t low = pair(block), high = pair(block + 1);
        const uint32_t other = __shfl_xor_sync(kAllLanes, odd ? low : high, 1);
        const uint2 four{odd ? other : low, odd ? high : other};
        if (query >= 0) __stcs(reinterpret_cast<uint2*>(out + block * 8), four);
      }
      if (op.log_sum_exp && query >= 0 && threadIdx.x % 4 == 0) {
        op.log_sum_exp[index] = state.m[row] + log2f(l);
      }
    }
  }

 private:
  static constexpr int kRows = Unit::kRows, kDim = Unit::kDim;
  static_assert(kRows == Unit::kKeys);

  // In SparseOperand::matrix.
  struct Corner {
    int row, column;
  };

  __device__ static Corner corner_of(HeadOrder order, int batch, int head, int heads, int tokens) {
    return order == HeadOrder::kHeadsFirst ? Corner{(batch * heads + head) * tokens, 0}
                                           : Corner{batch * tokens, head * kDim};
  }

  struct Queries {
    int batch, head, first, rows;

    __device__ Queries(const BlockSparseShape& shape, unsigned run) {
      const unsigned blocks = shape.query_blocks(), heads = shape.heads;
      const unsigned tile = run / 2, of_all = tile / blocks;
      batch = of_all / heads;
      head = of_all % heads;
      first = tile % blocks * shape.block + run % 2 * kRows;
      rows = min(shape.queries - first, kRows);
    }

    __device__ Corner corner(const BlockSparseShape& shape) const {
      const Corner top = corner_of(shape.order, batch, head, shape.heads, shape.queries);
      return {top.row + first, top.column};
    }
  };

  __device__ static int own_row() { return threadIdx.x / kWarp * 16 + threadIdx.x % kWarp / 4; }

  // Each lane looks up one entry of the list. Keys that none of the queries sees are left out.
  __device__ static void load_keys(const Job& job, int tile, int count, const Queries& queries,
                                   typename Unit::Loader& loader) {
    const BlockSparseAttention& op = job.op;
    const BlockSparseShape& shape = op.shape;
    const Corner top =
        corner_of(shape.order, queries.batch, queries.head / (shape.heads / shape.kv_heads),
                  shape.kv_heads, shape.keys);
    const int end = shape.keys - (shape.causal ? shape.queries - queries.first - queries.rows : 0);
    for (int done = 0; done < count; done += kWarp) {
      int own_start = 0, own_length = 0;
      if (const int entry = done + threadIdx.x % kWarp; entry < count) {
        const int block = op.lists[int64_t{tile} * op.list_length + entry];
        if (block >= 0 && block < shape.key_blocks()) {
          const int valid =
              op.valid ? op.valid[queries.batch * shape.key_blocks() + block] : shape.block;
          own_start = block * shape.block;
          own_length = valid <= shape.block && own_start < end ? min(valid, end - own_start) : 0;
        } else {
          report_fault(op, BlockSparseFault::kIndex, tile, block);
        }
      }
      for (unsigned left = __ballot_sync(kAllLanes, own_length > 0); left != 0; left &= left - 1) {
        int start = __shfl_sync(kAllLanes, own_start, __ffs(left) - 1);
        const int stop = start + __shfl_sync(kAllLanes, own_length, __ffs(left) - 1);
        for (; start < stop; start += kRows) {
          const int rows = min(stop - start, kRows);
          // Query r of the stage sees its keys from kRows - rows to r + kRows - 1 - lag.
          const int lag = shape.causal ? max(start + rows - end + kRows - 1, 0) : 0;
          loader.send_rows(StageNote::of(StageNote::kKeys, lag * kRows + kRows - rows), job.k,
                           top.row + start, top.column, rows);
          loader.send_rows(StageNote::of(StageNote::kValues), job.v, top.row + start, top.column,
                           rows);
        }
      }
    }
  }

  const Job& job_;
};

}  // namespace lockstep
