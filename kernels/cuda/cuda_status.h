#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "base/error.h"

namespace lockstep {

inline Status checked(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return {};
  cudaGetLastError();  // or a later, innocent call would report it again
  const ErrorCode code =
      error == cudaErrorMemoryAllocation ? ErrorCode::kExhausted : ErrorCode::kInternal;
  return Failure(Error{code, fmt::format("CUDA failed {}: {} ({})", doing,
                                         cudaGetErrorString(error), cudaGetErrorName(error))});
}

}  // namespace lockstep
