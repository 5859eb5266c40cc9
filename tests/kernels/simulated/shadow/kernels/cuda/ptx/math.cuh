#pragma once

#include <cuda_runtime.h>

namespace lockstep::ptx {

// The hardware flushes results that would be subnormal.
inline float exp2(float x) { return x < -126 ? 0 : exp2f(x); }

}  // namespace lockstep::ptx
