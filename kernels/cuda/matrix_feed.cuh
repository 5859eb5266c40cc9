#pragma once

// How tiles reach the matrix kernel's warpgroups. The weight and x have a ring and a copying thread
// each, so the weight can run ahead while the kernel that writes x is still at work.

#include "kernels/cuda/matrix_job.h"
#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/barrier.cuh"
#include "kernels/cuda/ptx/cluster.cuh"
#include "kernels/cuda/ptx/overlap.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/packed_layout.h"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace lockstep {

// The blocks of a cluster that need the same copies. Each fetches a share for all of them.
struct Sharers {
  int count;
  int own;  // this block's place among them
  int first_rank;
  int rank_step;

  __device__ uint16_t ranks() const {
    uint16_t bits = 0;
    for (int i = 0; i < count; ++i) bits |= 1 << (first_rank + i * rank_step);
    return bits;
  }
};

// A ring whose stages are refilled once every reading warp of every sharer has released them. Each
// thread has its own copy, and its own place in the ring.
class ClusterRing {
 public:
  __device__ ClusterRing(uint32_t memory, int stages, int stage_bytes, uint32_t barriers,
                         Sharers sharers)
      : memory_(memory),
        barriers_(barriers),
        stages_(stages),
        stage_bytes_(stage_bytes),
        sharers_(sharers) {}

  // The whole block calls it.
  __device__ void initialize(int reading_warps) const {
    if (const int stage = threadIdx.x; stage < stages_) {
      ptx::init_barrier(filled(stage), 1);
      ptx::init_barrier(emptied(stage), reading_warps * sharers_.count);
    }
  }

  __device__ const Sharers& sharers() const { return sharers_; }
  __device__ int stage() const { return stage_; }
  __device__ uint32_t data() const { return memory_ + stage_ * stage_bytes_; }

  __device__ void advance() {
    if (++stage_ == stages_) {
      stage_ = 0;
      lap_ ^= 1;
    }
  }

  // For the writer: gives the barrier on which `bytes` must land, from all sharers together.
  __device__ uint32_t open(int bytes) const {
    ptx::await(emptied(stage_), lap_ ^ 1);  // a new barrier counts its phase -1 as complete
    ptx::arrive_expecting(filled(stage_), bytes);
    return filled(stage_);
  }

  // The writer's last call. A block must outlive the arrivals of the others.
  __device__ void drain() {
    if (sharers_.count == 1) return;
    for (int i = 0; i < stages_; ++i, advance()) ptx::await(emptied(stage_), lap_ ^ 1);
  }

  // For whole reading warps.
  __device__ uint32_t receive() const {
    ptx::await(filled(stage_), lap_);
    return data();
  }

  // The warp's reads must be over: a wgmma has been waited for, or has taken what was loaded.
  __device__ void release(int stage) const {
    const int lane = threadIdx.x % kWarp;
    ptx::arrive_at(emptied(stage), sharers_.first_rank + lane * sharers_.rank_step,
                   lane < sharers_.count);
  }

  __device__ void release_and_advance() {
    release(stage_);
    advance();
  }

 private:
  __device__ uint32_t filled(int stage) const { return barriers_ + stage * 16; }
  __device__ uint32_t emptied(int stage) const { return filled(stage) + 8; }

  uint32_t memory_;
  uint32_t barriers_;
  int stages_;
  int stage_bytes_;
  Sharers sharers_;
  int stage_ = 0;
  int lap_ = 0;
};

struct MatrixRings {
  ClusterRing x;
  ClusterRing weight;
};

// Ranks run along the rows first. Every count of blocks is a power of two.
__device__ inline MatrixRings matrix_rings(const MatrixJob& job, uint32_t memory) {
  const MatrixTiling& tiling = job.tiling;
  const int rank = blockIdx.x & (tiling.cluster * tiling.token_cluster - 1);
  const int along_rows = rank & (tiling.cluster - 1);
  const uint32_t barriers = memory + job.memory.barriers_start;
  return {{memory, tiling.stages, job.memory.x_stage, barriers,
           Sharers{tiling.cluster, along_rows, rank - along_rows, 1}},
          {memory + job.memory.weight_start, tiling.weight_stages, job.memory.weight_stage,
           barriers + kMatrixBarrierBytes,
           Sharers{tiling.token_cluster, rank >= tiling.cluster, along_rows, tiling.cluster}}};
}

// A tile's corner in `out`. A cluster's last rows may lie outside.
struct TileCorner {
  int token;
  int output;
};

// Tokens vary fastest, so the blocks that read the same rows of the weight do so together.
template <class Visit>
__device__ inline void for_each_tile(const MatrixJob& job, const MatrixRings& rings, Visit visit) {
  const MatrixTiling& tiling = job.tiling;
  const int shift = __ffs(tiling.cluster * tiling.token_cluster) - 1;
  const unsigned tiles = job.row_tiles * job.token_tiles;
  for (unsigned tile = blockIdx.x >> shift; tile < tiles; tile += gridDim.x >> shift) {
    const unsigned first = tile / (job.band_tiles * job.row_tiles) * job.band_tiles;
    const unsigned width = min(job.band_tiles, job.token_tiles - first);
    const unsigned in_band = tile - first * job.row_tiles;
    const int token_tile = (first + in_band % width) * tiling.token_cluster;
    const int row_tile = in_band / width * tiling.cluster;
    visit(
        TileCorner{min((token_tile + rings.weight.sharers().own) * tiling.tokens, job.last_corner),
                   (row_tile + rings.x.sharers().own) * job.tile_outputs});
  }
}

// One thread's whole work. A stage is [slab][token][128 bytes].
template <int kTokens, DType kWeight>
__device__ inline void copy_x(const MatrixJob& job, MatrixRings& rings) {
  constexpr int kSlabs = matrix_x_slabs(kTokens, kWeight);
  constexpr int kSlabInputs = kMatrixSlabBytes / (kWeight == DType::kFP8 ? 1 : 2);
  ClusterRing& ring = rings.x;
  const int share = ring.sharers().own * job.second_share;
  const uint16_t ranks = ring.sharers().ranks();
  const uint64_t policy = ptx::cache_policy(false);
  const int stage_bytes = kSlabs * ring.sharers().count * job.share_tokens * kMatrixSlabBytes;
  ptx::prefetch_map(&job.x_map);
  ptx::await_earlier_kernels();
  for_each_tile(job, rings, [&](TileCorner corner) {
    for (int column = 0; column < job.units * kUnitColumns; ring.advance()) {
      const uint32_t barrier = ring.open(stage_bytes);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab, column += kSlabInputs) {
        ptx::broadcast_box(ring.data() + (slab * kTokens + share) * kMatrixSlabBytes, &job.x_map,
                           {column, corner.token + share, 0, 0}, barrier, ranks, policy);
      }
    }
  });
  ring.drain();
}

}  // namespace lockstep

#endif
