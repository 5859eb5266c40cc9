#pragma once

#include <cuda_runtime.h>

namespace lockstep::ptx {

inline int32_t tally(int32_t* counter, int32_t amount) { return *counter += amount; }

}  // namespace lockstep::ptx
