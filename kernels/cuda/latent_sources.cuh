#pragma once

// Where the kernels of latent attention find a token's rows, for each op that runs on them.
//
//   rows_of(token)              how many it has at most. A list may have fewer: a tile or a segment
//                               that is all masked changes no bit.
//   find(token, rows, slots)    a slot for each row's number, or a negative one for a masked row.
//                               The numbers are under rows_of(), or -1.
//   address(slot, width)        of the row
//   ending(head)                a function of the head's whole state, which makes its output
//   output_turn(token, column)  a function of a pair of that output

#include <numbers>

#include "kernels/cuda/head_turns.cuh"
#include "kernels/cuda/latent_tile.cuh"
#include "kernels/cuda/pool_rate.cuh"
#include "kernels/cuda/ptx/early_reads.cuh"
#include "kernels/plan/pooled_tiling.h"
#include "kernels/pooled_ops.h"

namespace lockstep {

struct LatentSource : LatentAttention {
  static constexpr int kHalvings = 0;
  static constexpr bool kShortTasks = false;
  static constexpr bool kTurns = false;  // whether it may turn its queries and outputs
  static constexpr int kRealRotary = 64, kTinyRotary = 32;  // columns that are keys alone

  constexpr int dims() const { return shape.latent; }
  constexpr int width() const { return shape.row(); }

  // A list ascends, so it has no more rows than its token has positions.
  __device__ int rows_of(int token) const {
    const int seen = pages.positions[token] + 1;
    const int rows = selected ? min(seen, shape.index.selected) : seen;
    return pages.is_padding(token) ? 0 : rows;
  }

  template <int kEach>
  __device__ void find(int token, const int (&rows)[kEach], int (&slots)[kEach]) const {
    const int last = pages.positions[token];
    const PageId* const table = pages.pages + pages.tables[token];
    const int64_t list = int64_t{token} * shape.index.selected;
    int positions[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      positions[i] = rows[i] < 0 ? -1 : selected ? selected[list + rows[i]] : rows[i];
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const unsigned position = positions[i];
      const int page =
          positions[i] >= 0 && positions[i] <= last ? table[position / kPageTokens] : -1;
      slots[i] = page * kPageTokens + static_cast<int>(position % kPageTokens);
    }
  }

  __device__ const bf16* address(int slot, int width) const {
    return cache.row<bf16>(0) + int64_t{slot} * width;
  }

  struct Ending {
    __device__ SoftmaxOutput operator()(float, float l) const { return latent_output(l); }
  };
  __device__ Ending ending(int) const { return {}; }

  struct NoTurn {
    __device__ float2 operator()(float2 pair) const { return pair; }
  };
  __device__ NoTurn output_turn(int, int) const { return {}; }
};

struct PooledSource : PooledAttention {
  static constexpr int kHalvings = kPooledSegmentHalvings;
  static constexpr bool kShortTasks = true;
  static constexpr bool kTurns = true;
  static constexpr int kRealRotary = 0, kTinyRotary = 0;
  static constexpr int kPooledSlot = 1 << 30;  // is set in the slots of the pooled cache

  constexpr int dims() const { return shape.head_dim; }
  constexpr int width() const { return shape.head_dim; }

  __device__ int rows_of(int token) const {
    const int rows = shape.rows_at(pages.positions[token], selected);
    return window_pages.slots[token] < 0 ? 0 : rows;
  }

  template <int kEach>
  __device__ void find(int token, const int (&rows)[kEach], int (&slots)[kEach]) const {
    find_in(selected, token, rows, slots);
  }

  // Has a row and a sink brought into L2, before the earlier kernels end. The list is not ready
  // then, so this takes it to name every pooled row, as it does in a short context.
  __device__ void expect(int token, int number, int head) const {
    int slots[1];
    find_in(nullptr, token, {number}, slots);
    if (slots[0] >= 0) ptx::prefetch_bytes(address(slots[0], dims()), dims() * sizeof(bf16));
    if (head >= shape.heads) return;
    const auto* const sink = reinterpret_cast<const std::byte*>(sinks + head);
    ptx::prefetch_bytes(sink - reinterpret_cast<uintptr_t>(sink) % 16, 16);
  }

  template <int kEach>
  __device__ void find_in(const int32_t* lists, int token, const int (&rows)[kEach],
                          int (&slots)[kEach]) const {
    const PoolRate rate = PoolRate::of(max(shape.rate, 1));
    const int last = pages.positions[token];
    const int in_window = min(last + 1, shape.window);
    const PageId* const window_table = window_pages.pages + window_pages.tables[token];
    const PageId* const table = shape.rate > 0 ? pages.pages + pages.tables[token] : nullptr;
    const int64_t list = int64_t{token} * shape.index.selected;
    int entries[kEach];  // pooled rows, or negative
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int place = rows[i] - in_window;
      entries[i] = place >= 0 && lists ? lists[list + place] : place;
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const bool is_recent = rows[i] >= 0 && rows[i] < in_window;
      const bool is_pooled = entries[i] >= 0 && entries[i] < rate.rows_at(last);
      const unsigned position =
          is_pooled ? rate.last_position(entries[i]) : last + 1 - in_window + rows[i];
      const PageId* const entry = (is_pooled ? table : window_table) + position / kPageTokens;
      const PageId page = is_recent || is_pooled ? *entry : -1;
      slots[i] = is_pooled ? rate.slot(page, entries[i]) | kPooledSlot
                           : page * kPageTokens + static_cast<int>(position % kPageTokens);
    }
  }

  __device__ const bf16* address(int slot, int width) const {
    return (slot & kPooledSlot ? pooled.row<bf16>(0) : window.row<bf16>(0)) +
           int64_t{slot & ~kPooledSlot} * width;
  }

  // The sink merges last, as a state with a weight of 1 and no row.
  struct Ending {
    float sink;

    __device__ SoftmaxOutput operator()(float m, float l) const {
      const SoftmaxMerge merge = softmax_merge(m, sink * std::numbers::log2e_v<float>);
      return {latent_output(merge(l, 1)).factor * merge.earlier_weight};
    }
  };
  __device__ Ending ending(int head) const { return {sinks[min(head, shape.heads - 1)]}; }

  __device__ OutputTurn output_turn(int token, int column) const {
    return {rotary, rotary.size() > 0 ? rotary.positions[token] : 0, dims(), column};
  }
};

}  // namespace lockstep
