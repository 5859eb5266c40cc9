#pragma once

#include <cuda_runtime.h>

namespace lockstep::ptx {

// Rounded to 11 bits, which errs as much as the hardware may.
inline float rough_tanh(float x) {
  return __uint_as_float((__float_as_uint(tanhf(x)) + 0x1000) & ~0x1fffu);
}

}  // namespace lockstep::ptx
