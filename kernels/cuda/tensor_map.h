#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <initializer_list>

namespace lockstep {

struct MapDimension {
  int64_t size = 0;          // in elements
  int64_t stride_bytes = 0;  // a multiple of 16; the first dimension is dense, and has none
  int box = 0;               // elements that one copy moves, up to 256
};

// Describes a tensor to sm_90's copy engine, innermost dimension first. `data` starts on 16 bytes,
// and elements are 1, 2, 4 or 8 bytes. What lies outside arrives as zeros, and is not stored.
// `swizzle_bytes` is 0, or else the bytes in a row of the box: 32, 64 or 128.
cudaError_t encode_tensor_map(CUtensorMap* map, const void* data, int element_bytes,
                              std::initializer_list<MapDimension> dimensions, int swizzle_bytes);

}  // namespace lockstep
