#pragma once

#include "kernels/plan/gpu_facts.h"

namespace lockstep {

// The most that each of `blocks` on one multiprocessor may take.
constexpr int shared_bytes_each(const GpuFacts& gpu, int blocks) {
  constexpr int kReservedBytes = 1024;  // by the driver, for each block
  return (gpu.block_shared_bytes + kReservedBytes) / blocks - kReservedBytes;
}

}  // namespace lockstep
