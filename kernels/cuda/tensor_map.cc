#include "kernels/cuda/tensor_map.h"

#include "base/check.h"

namespace lockstep {
namespace {

// From the runtime, so that nothing links against the driver.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

CUtensorMapDataType element_type(int bytes) {
  if (bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  if (bytes == 2) return CU_TENSOR_MAP_DATA_TYPE_UINT16;
  if (bytes == 4) return CU_TENSOR_MAP_DATA_TYPE_UINT32;
  LS_CHECK(bytes == 8);
  return CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

CUtensorMapSwizzle swizzle(int bytes) {
  if (bytes == 0) return CU_TENSOR_MAP_SWIZZLE_NONE;
  if (bytes == 32) return CU_TENSOR_MAP_SWIZZLE_32B;
  if (bytes == 64) return CU_TENSOR_MAP_SWIZZLE_64B;
  LS_CHECK(bytes == 128);
  return CU_TENSOR_MAP_SWIZZLE_128B;
}

}  // namespace

cudaError_t encode_tensor_map(CUtensorMap* map, const void* data, int element_bytes,
                              std::initializer_list<MapDimension> dimensions, int swizzle_bytes) {
  constexpr size_t kMaxRank = 5;
  LS_CHECK(dimensions.size() <= kMaxRank);
  static const auto encode = find_encoder();
  if (!encode) return cudaErrorSymbolNotFound;

  cuuint64_t sizes[kMaxRank] = {}, strides[kMaxRank] = {};
  cuuint32_t box[kMaxRank] = {};
  const cuuint32_t steps[kMaxRank] = {1, 1, 1, 1, 1};
  cuuint32_t rank = 0;
  for (const MapDimension& dimension : dimensions) {
    sizes[rank] = dimension.size;
    strides[rank] = dimension.stride_bytes;
    box[rank++] = dimension.box;
  }
  const CUresult result =
      encode(map, element_type(element_bytes), rank, const_cast<void*>(data), sizes, strides + 1,
             box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle(swizzle_bytes),
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace lockstep
