#pragma once

namespace lockstep {

// The one definition, for the op and for every kernel that fuses it. Both are already rounded.
__device__ inline float swiglu(float gate, float up) {
  return up * __fdividef(gate, 1.0f + __expf(-gate));
}

}  // namespace lockstep
