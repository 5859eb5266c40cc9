#pragma once

#include "base/gating.h"

namespace lockstep {

// The one definition, for the op and for every kernel that fuses it. Both are already rounded.
// A Gating that the compiler knows to be the default costs nothing.
__device__ inline float swiglu(float gate, float up, const Gating& gating = {}) {
  const float clipped = gating.clipped_gate(gate);
  return gating.clipped_up(up) * __fdividef(clipped, 1.0f + __expf(-(gating.sharpness * clipped)));
}

}  // namespace lockstep
