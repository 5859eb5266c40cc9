#pragma once

#include <cuda_runtime.h>

namespace lockstep::ptx {

template <int kBytes>
void load_shared(uint32_t* words, uint32_t address) {
  words[0] = 0;
  __builtin_memcpy(words, simulated::shared_pointer(address, kBytes), kBytes);
}

}  // namespace lockstep::ptx
