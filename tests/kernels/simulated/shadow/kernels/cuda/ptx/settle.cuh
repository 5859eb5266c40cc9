#pragma once

#include <cuda_runtime.h>

namespace lockstep::ptx {

template <class T>
T* settled(T* pointer) {
  return pointer;
}

inline uint32_t settled(uint32_t word) { return word; }

}  // namespace lockstep::ptx
