#pragma once

#include "kernels/ops.h"

namespace lockstep {

// The Matmul of one group, for a backend whose blocked weights come in tiles of `tile_rows`.
inline Matmul group_of(const Matmul& op, int group, int tile_rows) {
  const int64_t rows = op.weight.rows / op.groups, inputs = op.weight.columns;
  const Range outputs{group * rows, (group + 1) * rows};
  LS_CHECK(!is_blocked(op.weight.dtype) || outputs.begin % tile_rows == 0);
  return {.x = op.x.slice_columns({group * inputs, (group + 1) * inputs}),
          .weight = op.weight.slice_rows(outputs),
          .out = op.out.slice_columns(outputs),
          .role = op.role};
}

}  // namespace lockstep
