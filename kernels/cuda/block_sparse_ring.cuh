#pragma once

// The two rings in a block's shared memory. The scheduler passes tiles to the loader through one,
// and the loader passes queries, keys and values to the consumers through the other.

#include "kernels/cuda/ptx/barrier.cuh"
#include "kernels/cuda/ptx/shared_load.cuh"
#include "kernels/cuda/ptx/shared_store.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/plan/block_sparse_plan.h"

namespace lockstep {

__device__ inline bool leads_warp() { return threadIdx.x % kWarp == 0; }

// A warp's place in a ring whose slots each have two barriers and one word, which only first lanes
// touch. Whole warps make every call.
class WordRing {
 public:
  static constexpr int kSlotBytes = 24;

  __device__ WordRing(uint32_t start, int slots) : start_(start), slots_(slots) {}

  // By the whole block, before a barrier. The arguments count arrivals.
  __device__ void init(int fillers, int readers) const {
    if (const int own = threadIdx.x; own < slots_) {
      ptx::init_barrier(filled(own), fillers);
      ptx::init_barrier(freed(own), readers);
    }
  }

  __device__ int slot() const { return slot_; }
  __device__ uint32_t filled(int slot) const { return start_ + slot * kSlotBytes; }
  __device__ uint32_t freed(int slot) const { return filled(slot) + 8; }

  // Moves on, and returns the slot that it leaves.
  __device__ int advance() {
    const int left = slot_;
    if (++slot_ == slots_) {
      slot_ = 0;
      ++lap_;
    }
    return left;
  }

  // A new barrier counts as having ended phase -1. No lane may still be looking at a phase when the
  // first lane lets the next one end.
  __device__ void await_room() const {
    ptx::await(freed(slot_), lap_ + 1);
    __syncwarp();
  }

  // The first lane's arrival at filled() publishes it.
  __device__ void write(uint32_t word) const {
    if (leads_warp()) ptx::store_shared(filled(slot_) + 16, word);
  }

  __device__ void await_filled() const { ptx::await(filled(slot_), lap_); }

  __device__ uint32_t read() const {
    await_filled();
    uint32_t words[2] = {};
    if (leads_warp()) ptx::load_shared<8>(words, filled(slot_) + 16);
    return __shfl_sync(kAllLanes, words[0], 0);
  }

 private:
  uint32_t start_;
  int slots_;
  int slot_ = 0, lap_ = 0;
};

// The word that goes with a stage. A run is a stage of queries, and then keys and values in turn,
// until the next queries or the end.
struct StageNote {
  enum Kind : uint32_t { kKeys, kValues, kQueries, kEnd };

  uint32_t word;

  // `detail` is below 2^30. It names a run of queries, or says which keys are hidden; 0 hides none.
  __device__ static StageNote of(Kind kind, uint32_t detail = 0) { return {kind << 30 | detail}; }
  __device__ Kind kind() const { return static_cast<Kind>(word >> 30); }
  __device__ uint32_t detail() const { return word & 0x3fffffff; }
};

// A block's shared memory: the stages, and then kSparseControlBytes.
template <int kStageBytes>
struct SparseMemory {
  // The loader works on one tile while the next is fetched. More would be taken too early to
  // balance the blocks.
  static constexpr int kTileSlots = 2;
  static constexpr int kSourceBytes = 32;  // on 16 bytes, for the scheduler's source of tiles
  static_assert(kSourceBytes + (kTileSlots + kSparseMostStages) * WordRing::kSlotBytes <=
                kSparseControlBytes);

  uint32_t start;  // on 1,024 bytes
  int stages;

  __device__ uint32_t stage(int slot) const { return start + slot * kStageBytes; }
  __device__ uint32_t source() const { return stage(stages); }
  __device__ WordRing tile_ring() const { return {source() + kSourceBytes, kTileSlots}; }
  __device__ WordRing stage_ring() const {
    return {source() + kSourceBytes + kTileSlots * WordRing::kSlotBytes, stages};
  }
};

}  // namespace lockstep
