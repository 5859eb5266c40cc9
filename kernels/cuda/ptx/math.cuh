#pragma once

namespace lockstep::ptx {

// The hardware's 2^x. It is exactly 1 at 0, and 0 at -inf.
__device__ inline float exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

}  // namespace lockstep::ptx
