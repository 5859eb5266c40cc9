#pragma once

#include "checkpoint/model_spec.h"
#include "kernels/plan/recurrent_shape.h"

namespace lockstep {

// Of the rank that has these heads of a recurrent model.
inline RecurrentShape recurrent_shape(const ModelSpec& spec, Range heads) {
  const RecurrentSpec& sizes = spec.recurrent.value();
  return {.heads = static_cast<int>(heads.size()),
          .first_head = static_cast<int>(heads.begin),
          .group_heads = spec.heads / sizes.groups,
          .groups = sizes.groups,
          .head_dim = spec.head_dim,
          .state = sizes.state,
          .rank = sizes.rank,
          .angles = sizes.angles,
          .chunk = sizes.chunk};
}

// What that rank keeps of one sequence, over all layers, whatever its length.
inline int64_t state_slot_bytes(const ModelSpec& spec, Range heads) {
  return std::ssize(spec.layers) *
         bytes_of(DType::kF32, recurrent_shape(spec, heads).slot_floats());
}

}  // namespace lockstep
