#pragma once

#include <cuda_runtime.h>

namespace lockstep::ptx {

inline void store_shared(uint32_t address, uint32_t word) {
  *static_cast<uint32_t*>(simulated::shared_pointer(address, sizeof word)) = word;
}

inline void store_shared(uint32_t address, uint4 words) {
  *static_cast<uint4*>(simulated::shared_pointer(address, sizeof words)) = words;
}

}  // namespace lockstep::ptx
