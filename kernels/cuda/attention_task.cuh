#pragma once

// Which block takes which item, and where the item's queries and keys are.

#include "kernels/cuda/attention_format.cuh"
#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/shared_load.cuh"
#include "kernels/cuda/ptx/shared_store.cuh"
#include "kernels/ops.h"

namespace lockstep {

// The shuffle tells the compiler that it is the same in every lane.
__device__ inline int warp_index() { return __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0); }

struct QueryPlace {
  int token, head, position;
};

struct AttentionTask {
  AttentionItem item;
  int kv_head;

  __device__ int first_tile() const { return item.key_begin & -kKeyTile; }

  // Rows past the item's end repeat its last query, and must not be stored.
  __device__ QueryPlace place(const AttentionShape& shape, int row) const {
    const unsigned group = shape.group();
    const unsigned query = item.first_query + min(row, item.queries - 1);
    const int token = query / group;
    return {item.token + token, static_cast<int>(kv_head * group + query % group),
            item.position + token};
  }

  // The page of position `start`, or 0 if the item reads nothing of it.
  __device__ PageId page(const Attention& op, unsigned start) const {
    const int first = static_cast<int>(start);
    const bool read = first < item.key_end && first + kPageTokens > item.key_begin;
    return read ? op.plan[item.table + static_cast<int>(start / kPageTokens)] : 0;
  }

  // The row of the cache at which the KV head's part of a page begins.
  __device__ unsigned first_row(const AttentionShape& shape, PageId page) const {
    static_assert(cache_row(3 * kPageTokens, 1, 2) == (3 * 2 + 1) * kPageTokens);
    return (static_cast<unsigned>(page) * shape.kv_heads + kv_head) * kPageTokens;
  }
};

// Items come longest first, and are dealt to the blocks back and forth, which evens their loads.
template <class Run>
__device__ inline void for_each_task(const Attention& op, AttentionPhase phase, Run run) {
  const auto& header = *reinterpret_cast<const AttentionHeader*>(op.plan);
  const auto list = phase == AttentionPhase::kPrefill ? header.wide : header.narrow;
  const auto* const items = reinterpret_cast<const AttentionItem*>(op.plan + list.offset);
  const unsigned kv_heads = op.shape.kv_heads;
  for (int round = 0;; ++round) {
    const unsigned task = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (task >= list.count * kv_heads) return;
    run(AttentionTask{items[task / kv_heads], static_cast<int>(task % kv_heads)});
  }
}

// A warp starts copying the 16 queries from `first_row`, as they are.
template <class F>
__device__ inline void fetch_queries(const Attention& op, const AttentionTask& task,
                                     typename F::Operand queries, int first_row) {
  const int row = first_row + threadIdx.x % kWarp / 2;
  const QueryPlace place = task.place(op.shape, row);
  const bf16* const query = op.q.row<bf16>(place.token) + place.head * op.shape.head_dim;
#pragma unroll
  for (int i = 0; i < F::Operand::kPieces; i += 2) {
    const int piece = i + threadIdx.x % 2;
    const bool real = piece * 8 < op.shape.head_dim;
    ptx::copy_or_zero(queries.at(row, piece), query + (real ? piece * 8 : 0), real);
  }
}

// A warp turns 16 such queries into operands.
template <class F>
__device__ inline void convert_queries(typename F::Operand queries, int first_row) {
  if constexpr (F::kE4M3) {
    const int row = first_row + threadIdx.x % 16;
#pragma unroll
    for (int i = 0; i < F::Operand::kPieces; i += 4) {
      const int piece = i + threadIdx.x % kWarp / 16 * 2;
      uint32_t pairs[8];
      ptx::load_shared<16>(pairs, queries.at(row, piece));
      ptx::load_shared<16>(pairs + 4, queries.at(row, piece + 1));
#pragma unroll
      for (uint32_t& pair : pairs) pair = F::query_operand(pair);
      ptx::store_shared(queries.at(row, piece), uint4{pairs[0], pairs[2], pairs[4], pairs[6]});
      ptx::store_shared(queries.at(row, piece + 1), uint4{pairs[1], pairs[3], pairs[5], pairs[7]});
    }
  }
}

}  // namespace lockstep
