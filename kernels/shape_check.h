#pragma once

#include "kernels/tensor.h"

namespace lockstep {

// For Backend's checks of its ops.
inline bool is(ConstTensor tensor, DType type, int rows, int columns) {
  return tensor.dtype == type && tensor.rows == rows && tensor.columns == columns &&
         tensor.stride >= columns;
}

}  // namespace lockstep
