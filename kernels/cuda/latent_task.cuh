#pragma once

// The tasks of latent attention. They follow from the positions, on the device, so a graph that was
// recorded for the longest context does only the work that a replay has.

#include "kernels/plan/latent_tiling.h"

namespace lockstep {

// A Source is an op, with what latent_sources.cuh adds to it.
template <class Source>
struct LatentJob {
  Source op;
  float scale = 0;  // turns the product of a query and a row into a power of 2
  int stages = 0;
  int parts = 0;
  float4* parked = nullptr;  // kParkedTotalBytes for each block, if its tiling needs them
  float* states = nullptr;   // [tokens, parts, heads, latent_state_floats()]

  __device__ LatentParts parts_of(int token) const {
    return {op.rows_of(token), parts, Source::kHalvings};
  }

  __device__ float* state(int token, int part, int head) const {
    return states + ((int64_t{token} * parts + part) * op.shape.heads + head) *
                        latent_state_floats(op.dims());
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
template <class Source, class Use>
__device__ inline void for_each_latent_task(const LatentJob<Source>& job, int tile_heads, Use use) {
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
