#pragma once

// The tasks of LatentAttention. They follow from the positions, on the device, so a graph that was
// recorded for the longest context does only the work that a replay has.

#include "kernels/latent_ops.h"
#include "kernels/plan/latent_tiling.h"

namespace lockstep {

struct LatentJob {
  LatentAttention op;
  float scale = 0;  // turns the product of a query and a row into a power of 2
  int stages = 0;
  int parts = 0;
  float4* parked = nullptr;  // kParkedTotalBytes for each block, if its tiling needs them
  float* states = nullptr;   // [tokens, parts, heads, latent_state_floats()]

  // A list ascends, so it has no more rows than its token has positions. It may have fewer: a tile
  // or a segment that is all masked changes no bit.
  __device__ LatentParts parts_of(int token) const {
    const int seen = op.pages.positions[token] + 1;
    const int rows = op.selected ? min(seen, op.shape.index.selected) : seen;
    return {op.pages.is_padding(token) ? 0 : rows, parts};
  }

  __device__ float* state(int token, int part, int head) const {
    return states + ((int64_t{token} * parts + part) * op.shape.heads + head) *
                        latent_state_floats(op.shape.latent);
  }
};

struct LatentTask {
  int token, first_head, part;
  int begin, end;  // rows
  bool whole;      // it is the token's only part, and makes the output itself
};

// Calls use(task) with each of the block's tasks. All first parts come first, so that the parts
// which short contexts lack are at the end, and the rest are spread evenly. Tasks that read the
// same rows are neighbours, and so run at the same time.
template <class Use>
__device__ inline void for_each_latent_task(const LatentJob& job, int tile_heads, Use use) {
  const unsigned tiles = ceil_div(job.op.shape.heads, tile_heads), tokens = job.op.q.rows;
  for (unsigned index = blockIdx.x; index < job.parts * tokens * tiles; index += gridDim.x) {
    const int token = index / tiles % tokens, part = index / tiles / tokens;
    const LatentParts parts = job.parts_of(token);
    if (part >= parts.count()) continue;
    use(LatentTask{token, static_cast<int>(index % tiles) * tile_heads, part, parts.begin(part),
                   parts.end(part), parts.count() == 1});
  }
}

}  // namespace lockstep
