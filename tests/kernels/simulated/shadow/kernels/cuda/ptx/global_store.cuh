#pragma once

#include <cuda_runtime.h>

namespace lockstep::ptx {

inline void store_global_if(bool wanted, void* at, uint4 words) {
  if (wanted) *static_cast<uint4*>(at) = words;
}

}  // namespace lockstep::ptx
