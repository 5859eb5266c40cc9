#pragma once

// How tiles reach the matrix kernel's warpgroups. The weight and x have a ring and a copying thread
// each, so the weight can run ahead while the kernel that writes x is still at work.

#include "kernels/cuda/cluster_ring.cuh"
#include "kernels/cuda/matrix_job.h"
#include "kernels/cuda/ptx/overlap.cuh"
#include "kernels/packed_layout.h"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace lockstep {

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
    const int first = job.group_of(corner.output) * job.group_columns;
    for (int column = first; column < first + job.units * kUnitColumns; ring.advance()) {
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
