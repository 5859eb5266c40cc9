#pragma once

namespace lockstep::ptx {

// The hardware's tanh, with a relative error of up to 2^-11.
__device__ inline float rough_tanh(float x) {
  float result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

}  // namespace lockstep::ptx
