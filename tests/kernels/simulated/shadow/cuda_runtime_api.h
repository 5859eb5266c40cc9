#pragma once

// The part of the CUDA runtime that launchers use, on the simulated device.

#include <cstddef>
#include <tuple>

#include "tests/kernels/simulated/machine/device.h"
#include "vector_types.h"

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorNotSupported,
};

using cudaStream_t = struct CUstream_st*;

enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaFuncAttributePreferredSharedMemoryCarveout,
};

enum { cudaSharedmemCarveoutMaxShared = 100 };

enum cudaMemcpyKind { cudaMemcpyDefault, cudaMemcpyDeviceToDevice };

enum cudaLaunchAttributeID {
  cudaLaunchAttributeProgrammaticStreamSerialization,
  cudaLaunchAttributeClusterDimension,
};

struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  struct {
    int programmaticStreamSerializationAllowed;
    uint3 clusterDim;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
    lockstep::simulated::allow_shared_bytes(reinterpret_cast<const void*>(kernel), value);
  }
  return cudaSuccess;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  bool overlaps = false;
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    if (config->attrs[i].id == cudaLaunchAttributeClusterDimension) return cudaErrorNotSupported;
    overlaps = config->attrs[i].val.programmaticStreamSerializationAllowed != 0;
  }
  const struct Call {
    void (*kernel)(Parameters...);
    std::tuple<Parameters...> values;
  } call{kernel, {static_cast<Parameters>(arguments)...}};
  const auto run = [](const void* copy) {
    std::apply(static_cast<const Call*>(copy)->kernel, static_cast<const Call*>(copy)->values);
  };
  const dim3 grid = config->gridDim, block = config->blockDim;
  lockstep::simulated::launch({reinterpret_cast<const void*>(kernel),
                               {grid.x, grid.y, grid.z},
                               {block.x, block.y, block.z},
                               config->dynamicSmemBytes,
                               overlaps,
                               run,
                               &call,
                               sizeof call});
  return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* target, int byte, size_t bytes, cudaStream_t) {
  lockstep::simulated::fill(target, byte, static_cast<int64_t>(bytes));
  return cudaSuccess;
}

inline cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
  lockstep::simulated::copy(target, source, static_cast<int64_t>(bytes));
  return cudaSuccess;
}

template <class T>
cudaError_t cudaMemcpyFromSymbol(void* target, const T& symbol, size_t bytes) {
  return cudaMemcpyAsync(target, &symbol, bytes, cudaMemcpyDefault, nullptr);
}
