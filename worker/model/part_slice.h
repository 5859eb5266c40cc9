#pragma once

#include "base/engine.h"
#include "checkpoint/input_split.h"
#include "worker/model/slice.h"

namespace lockstep {

// What rank `rank` of a replica holds, for a worker and for `lockstep plan` alike. `layout` is from
// split_replica().
inline Slice slice_of(const ModelSpec& spec, const ReplicaLayout& layout, Parallelism parallelism,
                      int rank, Numerics numerics) {
  return {.layout = layout.groups.at(rank / parallelism.tensor),
          .rank = rank % parallelism.tensor,
          .split = splits_inputs(spec, numerics) ? Split::kInputs : Split::kOutputs,
          .parallelism = parallelism,
          .replica_rank = rank,
          .experts = layout.experts};
}

}  // namespace lockstep
