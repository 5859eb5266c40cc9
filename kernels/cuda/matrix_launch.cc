#include <algorithm>

#include "kernels/cuda/matmul_finish.h"
#include "kernels/cuda/matrix_job.h"
#include "kernels/cuda/matrix_maps.h"
#include "kernels/packed_layout.h"

namespace lockstep {
namespace {

constexpr int kBandTokens = 2048;

const MatrixKernel* find_kernel(DType weight, const MatrixTiling& tiling) {
  if (!has_matrix_kernel(weight)) return nullptr;
  for (const MatrixKernel& kernel :
       weight == DType::kFP8 ? fp8_matrix_kernels() : bf16_matrix_kernels()) {
    if (kernel.tokens == tiling.tokens && tiling.rows % kMatrixGroupRows == 0 &&
        kernel.least_rows <= tiling.rows && tiling.rows <= kernel.most_rows) {
      return &kernel;
    }
  }
  return nullptr;
}

bool is_runnable(const MatmulShape& shape, const MatrixTiling& tiling) {
  const auto within = [](int value, int least, int most) {
    return least <= value && value <= most;
  };
  const bool can_gate = shape.out == DType::kBF16 && shape.outputs % (2 * kUnitRows) == 0;
  return (shape.epilogue != Epilogue::kSwiGlu || can_gate) && shape.paired_outputs == 0 &&
         tiles_fit_groups(shape, tiling.rows * tiling.cluster) && input_segments(shape) == 1 &&
         within(tiling.stages, 2, kMatrixMaxStages) &&
         within(tiling.weight_stages, 2, kMatrixMaxStages) && within(tiling.cluster, 1, 2) &&
         within(tiling.token_cluster, 1, 2) &&
         within(tiling.out_buffers, 1, matrix_parts(tiling.tokens)) && tiling.residents > 0;
}

// Boxes of one block's share of a tile's runs of 8 rows, where each gate is followed by its up.
cudaError_t map_fp8(CUtensorMap* map, ConstTensor weight, const MatrixJob& job, int bytes) {
  const int sides = job.gated ? 2 : 1;
  const int side_runs = ceil_div(weight.rows, kUnitRows) / sides;
  const int box_runs = job.tile_outputs / kUnitRows / job.tiling.token_cluster;
  const int64_t run_bytes = kUnitRows * weight.row_bytes();
  return encode_tensor_map(map, weight.data, kFp8WordBytes,
                           {{int64_t{job.units} * kFp8UnitWords, 0, bytes / kFp8WordBytes},
                            {sides, side_runs * run_bytes, sides},
                            {side_runs, run_bytes, box_runs},
                            {1, run_bytes, 1}},
                           0);
}

cudaError_t map_weight(ConstTensor weight, MatrixJob& job) {
  if (weight.dtype == DType::kFP8) {
    const int bytes = matrix_weight_depth(job.tiling.tokens, weight.dtype) * kUnitRows;
    const cudaError_t error = map_fp8(&job.weight_map, weight, job, bytes);
    return error == cudaSuccess ? map_fp8(&job.scale_map, weight, job, kFp8LineBytes) : error;
  }
  const int rows = job.tiling.rows / 2;
  job.box_bytes = weight_box_bytes(weight.dtype, rows);
  if (is_blocked(weight.dtype)) job.unit_pieces = unit_pieces(weight.dtype);
  return map_weight_boxes(&job.weight_map, weight, rows);
}

cudaError_t map_out(MatrixJob& job) {
  const Tensor& out = job.out;
  job.buffered = out.dtype == DType::kBF16 && rows_aligned(out, 16) && out.columns % 8 == 0;
  if (!job.buffered) return cudaSuccess;
  const int columns = kMatrixGroupRows / (job.gated ? 2 : 1);
  const int tokens = job.tiling.tokens / matrix_parts(job.tiling.tokens);
  return encode_tensor_map(&job.out_map, out.data, 2,
                           {{out.columns, 0, columns}, {out.rows, out.row_bytes(), tokens}},
                           columns * 2);
}

MatrixJob describe(const MatmulTask& task, const MatrixTiling& tiling) {
  const MatmulShape shape = task.shape();
  const int cluster_tokens = tiling.tokens * tiling.token_cluster;
  MatrixJob job{};
  job.tiling = tiling;
  job.memory = matrix_memory(shape, tiling);
  job.weight = shape.weight;
  job.gated = shape.epilogue == Epilogue::kSwiGlu;
  job.gating = task.gating;
  job.plain_gating = task.gating == Gating{};
  job.out = job.gated ? task.result : task.product.out;
  if (shape.epilogue == Epilogue::kNominate) job.keys = reinterpret_cast<uint64_t*>(task.workspace);
  job.units = ceil_div(shape.inputs, kUnitColumns);
  job.tile_outputs = job.gated ? tiling.rows / 2 : tiling.rows;
  job.second_half = (job.gated ? shape.outputs : tiling.rows) / 2;
  const int tile_tokens = std::min(tiling.tokens, job.out.rows);
  job.last_corner = round_up(job.out.rows - tile_tokens, 2);  // scales are read in pairs
  job.share_tokens = ceil_div(tile_tokens, tiling.cluster);
  job.second_share = tile_tokens - job.share_tokens;
  job.row_tiles = ceil_div(shape.outputs, tiling.rows * tiling.cluster);
  job.token_tiles = ceil_div(job.out.rows, cluster_tokens);
  job.band_tiles = ceil_div(job.token_tiles, ceil_div(job.out.rows, kBandTokens));
  if (shape.groups > 1) job.group_outputs = shape.outputs / shape.groups;
  job.group_columns = job.weight == DType::kFP8 ? quantized_row_bytes(shape.inputs) : shape.inputs;
  return job;
}

cudaError_t launch_job(const Queue& queue, const MatrixKernel& kernel, MatrixJob& job) {
  const MatrixTiling& tiling = job.tiling;
  const int cluster_blocks = tiling.cluster * tiling.token_cluster;
  const int resident = std::max(queue.gpu.multiprocessors * tiling.residents / cluster_blocks, 1);
  // As few clusters as take the same number of turns, which leaves each more of the memory's speed.
  const int tiles = job.row_tiles * job.token_tiles;
  const int clusters = ceil_div(tiles, ceil_div(tiles, resident));

  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = queue.overlap;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(cluster_blocks), 1, 1};
  const cudaLaunchConfig_t config{
      .gridDim = dim3(clusters * cluster_blocks),
      .blockDim = dim3(tiling.rows / kMatrixGroupRows * 128 + kernel.copying_threads),
      .dynamicSmemBytes = static_cast<size_t>(job.memory.total),
      .stream = queue.stream,
      .attrs = attributes,
      .numAttrs = cluster_blocks > 1 ? 2u : 1u};
  void* arguments[] = {&job};
  return cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel.function), arguments);
}

}  // namespace

cudaError_t configure_matrix(const GpuFacts& gpu) {
  if (gpu.code != GpuCode::kSm90a) return cudaSuccess;
  for (const auto kernels : {fp8_matrix_kernels(), bf16_matrix_kernels()}) {
    for (const MatrixKernel& kernel : kernels) {
      const cudaError_t error =
          cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel.function),
                               cudaFuncAttributeMaxDynamicSharedMemorySize, gpu.block_shared_bytes);
      if (error != cudaSuccess) return error;
    }
  }
  return cudaSuccess;
}

cudaError_t enqueue_matrix(const Queue& queue, const MatmulTask& task, const MatrixTiling& tiling) {
  const MatrixKernel* const kernel = find_kernel(task.product.weight.dtype, tiling);
  if (!kernel || queue.gpu.code != GpuCode::kSm90a) return cudaErrorInvalidDeviceFunction;
  if (!is_runnable(task.shape(), tiling)) return cudaErrorInvalidConfiguration;

  MatrixJob job = describe(task, tiling);
  ConstTensor x = task.product.x;
  cudaError_t error = cudaSuccess;
  if (job.weight == DType::kFP8) {
    LS_CHECK(task.workspace);
    const int row_bytes = task.product.groups * job.group_columns;
    const Tensor codes{task.workspace + matrix_key_bytes(task.shape(), x.rows), DType::kE4M3,
                       x.rows, row_bytes, row_bytes};
    auto* const scales = reinterpret_cast<float*>(codes.row<std::byte>(x.rows));
    error = enqueue_quantize_tokens(queue, x, task.product.groups, codes, scales);
    x = codes;
    job.token_scales = scales;
  }
  if (error == cudaSuccess) error = map_slabs(&job.x_map, x, job.share_tokens);
  if (error == cudaSuccess) error = map_weight(task.product.weight, job);
  if (error == cudaSuccess) error = map_out(job);
  if (error == cudaSuccess) error = launch_job(queue, *kernel, job);
  if (error != cudaSuccess || !job.keys) return error;
  return enqueue_best_key(queue, job.keys, matrix_keys(job.out.columns), task.first_id,
                          task.result);
}

}  // namespace lockstep
