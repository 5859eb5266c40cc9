#pragma once

namespace lockstep::ptx {

// The hardware's 1 / x, in one instruction. It errs by at most one unit in the last place.
__device__ inline float reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

}  // namespace lockstep::ptx
