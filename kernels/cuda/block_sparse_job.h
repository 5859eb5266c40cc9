#pragma once

#include <cuda.h>

#include "kernels/block_sparse_ops.h"
#include "kernels/cuda/kernels.h"
#include "kernels/plan/block_sparse_plan.h"

// What the launcher of BlockSparseAttention gives its kernels.

namespace lockstep {

struct TileQueue {
  int tiles = 0;
  int32_t* counter = nullptr;  // of the tickets drawn
  int sorted = 0;
  int32_t* order = nullptr;  // [sorted]: the tiles of the last tickets

  constexpr int first_sorted() const { return tiles - sorted; }
  constexpr int tile_of(int ticket) const {
    return ticket < first_sorted() ? ticket : order[ticket - first_sorted()];
  }
};

// Queries, keys or values, as a matrix in which a head's tokens are consecutive rows.
struct SparseOperand {
  CUtensorMap map;  // for the kernel on wgmma, whose launcher makes it
  ConstTensor matrix;
};

struct BlockSparseJob {
  SparseOperand q, k, v;
  BlockSparseAttention op;
  TileQueue queue;
  int stages = 0;
  float scale = 0;  // turns a score into a power of 2
};

// Clears the counter, sorts the last tiles, and starts op.fault with what is wrong in op.valid.
cudaError_t enqueue_tile_queue(const Queue& queue, const BlockSparseAttention& op,
                               const TileQueue& tiles);

cudaError_t enqueue_sparse_warpgroups(const Queue& queue, const BlockSparseJob& job,
                                      const SparseLaunch& plan);
cudaError_t enqueue_sparse_warps(const Queue& queue, const BlockSparseJob& job,
                                 const SparseLaunch& plan);

// The driver picks code for each file, so GpuFacts::code does not tell of this one.
bool embeds_launch_control(const GpuFacts& gpu);
cudaError_t enqueue_sparse_launch_control(const Queue& queue, const BlockSparseJob& job,
                                          const SparseLaunch& plan);

}  // namespace lockstep
