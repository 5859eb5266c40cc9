#pragma once

#include "base/byte_size.h"
#include "kernels/backend.h"
#include "kernels/cuda/cuda_status.h"

// Allocations for the calling thread's current device.

namespace lockstep {

inline Result<Buffer> allocate_on_device(int64_t bytes) {
  void* data = nullptr;
  LS_TRY(checked(cudaMalloc(&data, bytes), fmt::format("to allocate {}", ByteSize{bytes})));
  return Buffer(static_cast<std::byte*>(data), [](std::byte* owned) { cudaFree(owned); });
}

inline Result<Buffer> allocate_pinned(int64_t bytes) {
  void* data = nullptr;
  LS_TRY(checked(cudaMallocHost(&data, bytes), fmt::format("to pin {}", ByteSize{bytes})));
  return Buffer(static_cast<std::byte*>(data), [](std::byte* owned) { cudaFreeHost(owned); });
}

}  // namespace lockstep
