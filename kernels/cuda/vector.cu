// The vector kernel. Its last two warps stream weights and tokens through a ring, and the others
// multiply. The grid is (blocks that take the weight's tiles in turn, token tiles, input segments).

#include <algorithm>

#include "kernels/cuda/best_of_rows.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matmul_finish.h"
#include "kernels/cuda/matmul_kernels.h"
#include "kernels/cuda/swiglu.cuh"
#include "kernels/cuda/vector_product.cuh"

namespace lockstep {
namespace {

constexpr int kWriters = 2;

struct Operands {
  TileSource tokens;
  TileSource weights[2];  // the weight and its pair
  int tiles[2];
  int blocks[2];    // a block takes the tiles of only one
  int tile_step;    // rows from one tile to the next
  int run_step;     // and from a tile's first run to its second
  int group_tiles;  // zero if there is only one group
  int segment_chunks;
  int stages;
  VectorStage stage;
  Epilogue epilogue;
  Gating gating;
  // The rows of every segment in turn. For kNominate, a rank_key() for each warp's tile.
  Tensor out;
};

// The tiles that this block takes.
struct Share {
  __device__ explicit Share(const Operands& in)
      : paired(static_cast<int>(blockIdx.x) >= in.blocks[0]),
        first(paired ? blockIdx.x - in.blocks[0] : blockIdx.x),
        end(in.tiles[paired]),
        step(in.blocks[paired]) {}

  bool paired;
  int first, end, step;
};

__device__ int first_chunk(const Operands& in) { return blockIdx.z * in.segment_chunks; }

__device__ int chunk_count(const Operands& in) {
  return min(in.segment_chunks,
             ceil_div(in.weights[0].matrix.columns, kChunkColumns) - first_chunk(in));
}

// Weights begin to arrive while earlier kernels still run. Tokens wait for those, and have a warp
// of their own so that the first do not queue behind a whole ring of weights.
template <int kUnits, bool kOfTokens>
__device__ void produce(const Operands& in, const Ring& ring) {
  const Share share(in);
  const TileSource& source = kOfTokens ? in.tokens : in.weights[share.paired];
  if (kOfTokens) {
    Ring::expect_use(source);
    ptx::await_earlier_kernels();
  }
  const int end = first_chunk(in) + chunk_count(in);
  Ring::Turn turn;
  for (int tile = share.first; tile < share.end; tile += share.step) {
    const int earlier_groups = in.group_tiles > 0 ? tile / in.group_tiles * in.segment_chunks : 0;
#pragma unroll 1
    for (int chunk = first_chunk(in); chunk < end; ++chunk, ring.advance(turn)) {
      ring.open(turn, kOfTokens ? source.bytes : kUnits * source.bytes);
      if (kOfTokens) {
        ring.send(turn, 0, source, blockIdx.y * source.rows, earlier_groups + chunk, false);
      }
#pragma unroll
      for (int run = 0; run < (kOfTokens ? 0 : kUnits); ++run) {
        ring.send(turn, in.stage.token_bytes + run * in.stage.run_bytes, source,
                  tile * in.tile_step + run * in.run_step, chunk, gridDim.y == 1);
      }
      ring.close(turn);
    }
  }
  ring.drain();
}

template <int kTokens, int kUnits>
__device__ void finish(const Operands& in, bool paired, int tile, int warp,
                       const WarpSums<kTokens>& sums) {
  const int lane = threadIdx.x % kWarp;
  const int rows = in.weights[paired].matrix.rows;
  const int tokens = in.tokens.matrix.rows;
#pragma unroll
  for (int place = 0; place < kTokens / 4; ++place) {
    const int group = place / 2;
    const int i = place % 2;
    const int token = blockIdx.y * kTokens + group * 8 + lane % 4 * 2 + i;
    const int row = tile * in.tile_step + warp * kUnitRows + lane / 4;
    const float first = sums[group][i];
    const float last = sums[group][2 + i];
    if (kUnits == 2 && in.epilogue == Epilogue::kSwiGlu) {
      if (token >= tokens || row >= in.out.columns) continue;
      in.out.row<bf16>(token)[row] =
          __float2bfloat16(swiglu(rounded(first), rounded(last), in.gating));
    } else if (kUnits == 2 && in.epilogue == Epilogue::kNominate) {
      const uint64_t best = best_of_rows(first, row, last, row + in.run_step, rows);
      if (token >= tokens || lane >= 4) continue;
      in.out.row<uint64_t>(token)[tile * (in.run_step / kUnitRows) + warp] = best;
    } else if (token < tokens) {
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        const int own = row + unit * in.run_step;
        if (own >= rows) continue;
        store_element(in.out, blockIdx.z * tokens + token,
                      (paired ? in.weights[0].matrix.rows : 0) + own, unit == 0 ? first : last);
      }
    }
  }
}

template <DType kType, int kTokens, int kUnits>
__device__ void consume(const Operands& in, const Ring& ring, int warp, uint32_t points) {
  const Share share(in);
  const StageView view{in.tokens.rows, in.stage.token_bytes, in.stage.run_bytes, in.weights[0].rows,
                       warp,           SharedPoints(points)};
  Ring::Turn turn;
  for (int tile = share.first; tile < share.end; tile += share.step) {
    WarpSums<kTokens> sums = {};
    if constexpr (kUnits == 2) {
      accumulate_by_warp<kType, kTokens>(sums, ring, turn, chunk_count(in), view);
    } else {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
      accumulate_by_group<kType, kTokens>(sums, ring, turn, chunk_count(in), view);
#endif
    }
    ptx::await_earlier_kernels();  // over at once: the producer has waited
    finish<kTokens, kUnits>(in, share.paired, tile, warp, sums);
  }
}

template <int kTokens, int kUnits, bool kTabled = false>
__global__ void __launch_bounds__((VectorTiling::kMaxWarps + kWriters) * kWarp,
                                  kTokens == 8 && kUnits == 2 && !kTabled ? 2 : 1)
    vector_matmul(const __grid_constant__ Operands in) {
  extern __shared__ __align__(Ring::kAlignment) std::byte shared[];
  ptx::admit_next_kernel();
  const int warps = blockDim.x / kWarp - kWriters;
  const uint32_t points = Ring::end_of(ptx::shared_address(shared), in.stages, in.stage.bytes);
  if (kTabled && in.stage.table_bytes > 0) SharedPoints::fill(points);
  const Ring ring(ptx::shared_address(shared), in.stages, in.stage.bytes, kWriters, warps);
  // The shuffle shows the compiler that a warp takes one branch, as wgmma needs.
  if (const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0); warp == warps) {
    produce<kUnits, false>(in, ring);
  } else if (warp > warps) {
    produce<kUnits, true>(in, ring);
  } else {
    with_type_of_family<kTabled>(in.weights[Share(in).paired].matrix.dtype, [&]<DType kType> {
      consume<kType, kTokens, kUnits>(in, ring, warp, points);
    });
  }
}

struct Instantiation {
  int tokens, units;
  void (*function)(Operands);
  bool tabled = false;
};

constexpr Instantiation kInstantiations[] = {{8, 1, vector_matmul<8, 1>},
                                             {8, 2, vector_matmul<8, 2>},
                                             {16, 1, vector_matmul<16, 1>},
                                             {16, 2, vector_matmul<16, 2>},
                                             {32, 1, vector_matmul<32, 1>},
                                             {32, 2, vector_matmul<32, 2>},
                                             {8, 2, vector_matmul<8, 2, true>, true},
                                             {16, 2, vector_matmul<16, 2, true>, true},
                                             {32, 2, vector_matmul<32, 2, true>, true}};

cudaError_t describe(const Queue& queue, const MatmulTask& task, const VectorTiling& tiling,
                     Operands& in) {
  const Matmul& op = task.product;
  const MatmulShape shape = task.shape();
  const int run_rows = tiling.warps * kUnitRows;
  const bool gated = task.epilogue == Epilogue::kSwiGlu;
  in.tile_step = gated ? run_rows : tiling.units * run_rows;
  in.run_step = gated ? shape.outputs / 2 : run_rows;
  in.tiles[0] = ceil_div(gated ? shape.outputs / 2 : shape.outputs, in.tile_step);
  in.tiles[1] = ceil_div(shape.paired_outputs, in.tile_step);
  const int turns =
      ceil_div(in.tiles[0] + in.tiles[1], tiling.resident * queue.gpu.multiprocessors);
  for (const int part : {0, 1}) in.blocks[part] = ceil_div(in.tiles[part], turns);
  if (shape.groups > 1) in.group_tiles = in.tiles[0] / shape.groups;
  in.segment_chunks = input_segment_length(shape) / kChunkColumns;
  in.stages = tiling.stages;
  in.stage = vector_stage(shape, op.x.rows, tiling);
  in.epilogue = task.epilogue;
  in.gating = task.gating;
  in.out = gated ? task.result : op.out;
  if (task.epilogue == Epilogue::kNominate) {
    const int keys = in.tiles[0] * tiling.warps;
    in.out = {task.workspace, DType::kF32, op.x.rows, keys, keys};
  } else if (const int segments = input_segments(shape); segments > 1) {
    in.out = {task.workspace, DType::kF32, segments * op.x.rows, shape.outputs, shape.outputs};
  }
  // The copy engine fills rows outside a matrix slowly, so a tile has no spare tokens.
  cudaError_t error = describe_tiles(queue, op.x, std::min(op.x.rows, tiling.tokens), &in.tokens);
  if (!error) error = describe_tiles(queue, op.weight, run_rows, &in.weights[0]);
  if (!error && op.paired) error = describe_tiles(queue, op.paired, run_rows, &in.weights[1]);
  return error;
}

}  // namespace

cudaError_t configure_vector(const GpuFacts& gpu) {
  for (const Instantiation& kernel : kInstantiations) {
    const cudaError_t error = cudaFuncSetAttribute(
        kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize, gpu.block_shared_bytes);
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

cudaError_t enqueue_vector(const Queue& queue, const MatmulTask& task, const VectorTiling& tiling) {
  const auto* const kernel = std::ranges::find_if(kInstantiations, [&](const Instantiation& each) {
    return each.tokens == tiling.tokens && each.units == tiling.units &&
           each.tabled == is_tabled(task.product.weight.dtype);
  });
  if (kernel == std::end(kInstantiations) || !has_one_family(task.shape()) ||
      !tiles_fit_groups(task.shape(), tiling.rows()) ||
      (tiling.units == 1 &&
       (tiling.warps % 4 != 0 || !takes_single_units(task.shape(), queue.gpu)))) {
    return cudaErrorInvalidDeviceFunction;
  }
  Operands in{};
  if (const cudaError_t error = describe(queue, task, tiling, in)) return error;
  const dim3 blocks(in.blocks[0] + in.blocks[1], ceil_div(task.product.x.rows, tiling.tokens),
                    input_segments(task.shape()));
  const Grid grid{blocks, (tiling.warps + kWriters) * kWarp,
                  vector_shared_bytes(in.stage, in.stages)};
  if (const cudaError_t error = launch(queue, kernel->function, grid, in)) return error;
  if (task.epilogue == Epilogue::kNominate) {
    return enqueue_best_key(queue, in.out.row<uint64_t>(0), in.out.columns, task.first_id,
                            task.result);
  }
  return blocks.z > 1 ? enqueue_segment_sum(queue, in.out, task.product.out) : cudaSuccess;
}

}  // namespace lockstep
