#pragma once

// How queries, keys and values reach the warpgroups of attention_warpgroups.cu.

#include <cuda.h>

#include "kernels/cuda/attention_task.cuh"
#include "kernels/cuda/ptx/barrier.cuh"
#include "kernels/cuda/ptx/wgmma_attention.cuh"

namespace lockstep {

inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarp;
inline constexpr int kConsumerWarps = kWideQueries / 16;

// A page of a bf16 cache is one box of these, which lands as SharedRows has it.
struct PageMaps {
  CUtensorMap keys, values;
};

// Two tiles that take turns. The n-th to pass through is filled, read and then freed.
template <class F>
struct TilePair {
  static constexpr int kBarrierBytes = 32;

  uint32_t tiles, barriers;

  __device__ F::Operand tile(unsigned n) const { return {tiles + n % 2 * F::Operand::kTileBytes}; }
  __device__ uint32_t filled(unsigned n) const { return barriers + n % 2 * 8; }
  __device__ uint32_t freed(unsigned n) const { return barriers + 16 + n % 2 * 8; }

  __device__ void init(int fillers) const {
    for (int n = 0; n < 2; ++n) {
      ptx::init_barrier(filled(n), fillers);
      ptx::init_barrier(freed(n), kConsumerWarps);
    }
  }

  __device__ void await_room(unsigned n) const { ptx::await(freed(n), n / 2 + 1); }
  __device__ void await_tile(unsigned n) const { ptx::await(filled(n), n / 2); }

  // By each consumer warp.
  __device__ void release(unsigned n) const {
    if (threadIdx.x % kWarp == 0) ptx::arrive(freed(n));
  }
};

template <class F>
struct AttentionFeed {
  static constexpr int kTile = F::Operand::kTileBytes;
  static constexpr int kBytes = 7 * kTile + 3 * TilePair<F>::kBarrierBytes;
  static_assert(kWideQueries == kKeyTile);

  uint32_t start;  // on 1,024 bytes

  __device__ TilePair<F> pair(int i) const {
    return {start + 2 * i * kTile, start + 7 * kTile + i * TilePair<F>::kBarrierBytes};
  }
  __device__ TilePair<F> queries() const { return pair(0); }
  __device__ TilePair<F> keys() const { return pair(1); }
  __device__ TilePair<F> values() const { return pair(2); }
  __device__ F::Operand outputs() const { return {start + 6 * kTile}; }

  __device__ void init() const {
    queries().init(kGroupWarps);
    keys().init(kKeyTile / kPageTokens);
    values().init(kKeyTile / kPageTokens);
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Stores a piece of a cache's row as one piece of an operand, or widened to two.
template <class F, bool kIsKey>
__device__ inline void store_piece(typename F::Operand tile, int row, int piece, uint4 stored) {
  if constexpr (F::kE4M3) {
    const uint2 a = ptx::e4m3_to_f16(stored.x), b = ptx::e4m3_to_f16(stored.y);
    const uint2 c = ptx::e4m3_to_f16(stored.z), d = ptx::e4m3_to_f16(stored.w);
    ptx::store_shared(tile.at(row, 2 * piece),
                      kIsKey ? uint4{a.x, b.x, c.x, d.x} : uint4{a.x, a.y, b.x, b.y});
    ptx::store_shared(tile.at(row, 2 * piece + 1),
                      kIsKey ? uint4{a.y, b.y, c.y, d.y} : uint4{c.x, c.y, d.x, d.y});
  } else {
    ptx::store_shared(tile.at(row, piece), stored);
  }
}

// A warp moves a page through its registers. Slots outside `begin` to `end` become zeros.
template <class F, bool kIsKey>
__device__ inline void carry_page(typename F::Operand page, const uint4* source, int begin,
                                  int end) {
  constexpr int kPieces = F::Stored::kPieces;
  constexpr int kAcross = kPieces < 8 ? 1 : 2;  // of a row's runs of four pieces, at a time
  const int own = threadIdx.x % kWarp / 4;
#pragma unroll 1
  for (int first = threadIdx.x % 4; first < kPieces; first += 4 * kAcross) {
    uint4 stored[2 * kAcross];
#pragma unroll
    for (int i = 0; i < 2 * kAcross; ++i) {
      const int slot = own + i / kAcross * 8, piece = first + i % kAcross * 4;
      stored[i] = slot >= begin && slot < end ? __ldcg(source + slot * kPieces + piece) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < 2 * kAcross; ++i) {
      store_piece<F, kIsKey>(page, own + i / kAcross * 8, first + i % kAcross * 4, stored[i]);
    }
  }
  ptx::fence_bulk_copies();
  __syncwarp();
}

// A warp fills one page of a tile, and arrives. The copy engine can neither widen nor leave out
// slots, so it takes only the bf16 pages that are read whole.
template <class F, bool kIsKey>
__device__ inline void feed_page(typename F::Operand page, uint32_t filled, const Attention& op,
                                 const PageMaps& maps, unsigned cache_row, int begin, int end) {
  const bool leads = threadIdx.x % kWarp == 0;
  if (!F::kE4M3 && begin <= 0 && end >= kPageTokens) {
    if (leads) {
      ptx::arrive_expecting(filled, 2 * F::Operand::kGroupBytes);
      ptx::copy_outer_box(page.start, kIsKey ? &maps.keys : &maps.values, cache_row / 8, filled);
    }
    return;
  }
  const auto* const cache =
      reinterpret_cast<const uint4*>(kIsKey ? op.cache.keys.data : op.cache.values.data);
  carry_page<F, kIsKey>(page, cache + int64_t{cache_row} * F::Stored::kPieces, begin, end);
  if (leads) ptx::arrive(filled);
}

// The producer warpgroup. Each warp takes a quarter of every tile.
template <class F>
class Producer {
 public:
  __device__ Producer(const Attention& op, const PageMaps& maps, AttentionFeed<F> feed)
      : op_(op), maps_(maps), feed_(feed), own_(warp_index() * kWarpRows) {}

  __device__ void run(const AttentionTask& task) {
    start_queries(task);
    for (int start = task.first_tile(); start < task.item.key_end; start += kKeyTile, ++tiles_) {
      const unsigned rows[] = {
          task.first_row(op_.shape, task.page(op_, start + own_)),
          task.first_row(op_.shape, task.page(op_, start + own_ + kPageTokens))};
      const int begin = task.item.key_begin - start, end = task.item.key_end - start;
      fill<true>(feed_.keys(), rows, begin, end);
      if (begin >= 0) finish_queries();
      fill<false>(feed_.values(), rows, begin, end);
    }
  }

 private:
  static constexpr int kWarpRows = kKeyTile / kGroupWarps;
  static_assert(kWarpRows == 2 * kPageTokens);

  __device__ void start_queries(const AttentionTask& task) const {
    feed_.queries().await_room(tasks_);
#pragma unroll 1
    for (int row = own_; row < own_ + kWarpRows; row += 16) {
      fetch_queries<F>(op_, task, feed_.queries().tile(tasks_), row);
    }
    ptx::close_copy_group();
  }

  __device__ void finish_queries() {
    ptx::await_copy_groups<0>();
    __syncwarp();
#pragma unroll 1
    for (int row = own_; row < own_ + kWarpRows; row += 16) {
      convert_queries<F>(feed_.queries().tile(tasks_), row);
    }
    ptx::fence_bulk_copies();
    __syncwarp();
    if (threadIdx.x % kWarp == 0) ptx::arrive(feed_.queries().filled(tasks_));
    ++tasks_;
  }

  template <bool kIsKey>
  __device__ void fill(TilePair<F> pair, const unsigned (&cache_rows)[2], int begin,
                       int end) const {
    pair.await_room(tiles_);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = own_ + i * kPageTokens;
      const uint32_t page = pair.tile(tiles_).start + row / 8 * F::Operand::kGroupBytes;
      feed_page<F, kIsKey>({page}, pair.filled(tiles_), op_, maps_, cache_rows[i], begin - row,
                           end - row);
    }
  }

  const Attention& op_;
  const PageMaps& maps_;
  AttentionFeed<F> feed_;
  int own_;                         // the warp's first row of a tile
  unsigned tasks_ = 0, tiles_ = 0;  // that have passed through the feed
};

#endif

}  // namespace lockstep
