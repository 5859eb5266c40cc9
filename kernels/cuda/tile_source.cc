#include "kernels/cuda/tile_source.h"

namespace lockstep {
namespace {

// From the runtime, so that nothing links against the driver.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

cudaError_t describe_tiles(const Queue& queue, ConstTensor matrix, int rows, int slabs,
                           TileSource* source) {
  LS_CHECK(matrix.dtype == DType::kBF16 && matrix.columns % kSlabColumns == 0);
  *source = {.matrix = matrix, .rows = rows, .slabs = slabs};
  if (!queue.overlap) return cudaSuccess;  // sm_80's code has no use for a map

  static const auto encode = find_encoder();
  if (!encode) return cudaErrorSymbolNotFound;
  // Slabs are the outermost dimension, so that one instruction copies several.
  const cuuint64_t sizes[] = {kSlabColumns, static_cast<cuuint64_t>(matrix.rows),
                              static_cast<cuuint64_t>(matrix.columns / kSlabColumns)};
  const cuuint64_t strides[] = {static_cast<cuuint64_t>(matrix.stride * 2), kSlabRowBytes};
  const cuuint32_t box[] = {kSlabColumns, static_cast<cuuint32_t>(rows),
                            static_cast<cuuint32_t>(slabs)};
  const cuuint32_t steps[] = {1, 1, 1};
  const CUresult result =
      encode(&source->map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 3, const_cast<std::byte*>(matrix.data),
             sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace lockstep
