#pragma once

#include "kernels/packed_layout.h"
#include "kernels/plan/matmul_shape.h"

namespace lockstep {

// One launch takes all of a Matmul's groups if no tile of `rows` outputs, and no unit of inputs,
// lies across two.
constexpr bool tiles_fit_groups(const MatmulShape& shape, int rows) {
  return shape.groups == 1 ||
         (shape.outputs / shape.groups % rows == 0 && shape.inputs % kUnitColumns == 0);
}

}  // namespace lockstep
