#pragma once

#include <cuda_runtime.h>

namespace lockstep::ptx {

inline void copy_word(uint32_t target, const void* source) {
  simulated::start_copy(target, source, 4, 4);
}

inline void prefetch_bytes(const void*, int) {}

}  // namespace lockstep::ptx
