#pragma once

#include "base/dtype.h"

struct alignas(4) __half2 {
  uint16_t low, high;
};

inline float __low2float(__half2 pair) { return lockstep::f16_to_float(pair.low); }
inline float __high2float(__half2 pair) { return lockstep::f16_to_float(pair.high); }
