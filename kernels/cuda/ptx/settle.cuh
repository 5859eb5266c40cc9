#pragma once

#include <cstdint>

// Makes the compiler work a value out here, and not later, after a wait that could have hidden the
// work. Nor can it work out what follows from the result any earlier, which would hold registers
// for the whole of a loop.

namespace lockstep::ptx {

template <class T>
__device__ inline T* settled(T* pointer) {
  asm volatile("" : "+l"(pointer));
  return pointer;
}

__device__ inline uint32_t settled(uint32_t word) {
  asm volatile("" : "+r"(word));
  return word;
}

}  // namespace lockstep::ptx
