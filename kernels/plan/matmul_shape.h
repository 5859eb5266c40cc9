#pragma once

#include <compare>

#include "base/dtype.h"

namespace lockstep {

// What stays the same about a matmul from step to step.
struct MatmulShape {
  int outputs = 0;
  int inputs = 0;
  DType out = DType::kBF16;

  auto operator<=>(const MatmulShape&) const = default;
};

}  // namespace lockstep
