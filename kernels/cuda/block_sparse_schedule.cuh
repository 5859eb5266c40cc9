#pragma once

// The scheduler warp. It draws tickets from a source, which is a policy, and each ticket below the
// number of tiles stands for one tile.

#include "kernels/cuda/block_sparse_job.h"
#include "kernels/cuda/block_sparse_ring.cuh"

namespace lockstep {

// TileSupply::kCounter, or without a counter kStride. As with any source, one thread draws from it.
class CountedTickets {
 public:
  __device__ CountedTickets(const TileQueue& queue, uint32_t /*shared*/)
      : counter_(queue.counter) {}

  __device__ int draw(int drawn) const {
    return counter_ ? atomicAdd(counter_, 1) : static_cast<int>(blockIdx.x + drawn * gridDim.x);
  }

 private:
  int32_t* counter_;
};

inline constexpr int kNoTile = -1;

// It draws nothing after the first ticket that stands for no tile.
template <class Source>
__device__ inline void schedule_tiles(const TileQueue& queue, WordRing ring, uint32_t shared) {
  const Source source(queue, shared);
  for (int drawn = 0, tile = 0; tile != kNoTile; ++drawn) {
    ring.await_room();
    if (leads_warp()) {
      const int ticket = source.draw(drawn);
      tile = ticket < queue.tiles ? queue.tile_of(ticket) : kNoTile;
    }
    tile = __shfl_sync(kAllLanes, tile, 0);
    ring.write(tile);
    const int slot = ring.advance();
    if (leads_warp()) ptx::arrive(ring.filled(slot));
  }
}

// The other end of the ring, for one warp.
template <class Use>
__device__ inline void for_each_scheduled_tile(WordRing ring, Use use) {
  for (int tile; (tile = static_cast<int>(ring.read())) != kNoTile;) {
    use(tile);
    const int slot = ring.advance();
    if (leads_warp()) ptx::arrive(ring.freed(slot));
  }
}

}  // namespace lockstep
