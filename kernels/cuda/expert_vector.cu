// The vector kernel for experts. A job is some outputs of one ExpertTile, and blocks take jobs in
// turn. Their last two warps stream the chosen weights and gather the tile's rows, and the others
// multiply as the dense kernel's do.

#include <algorithm>

#include "kernels/cuda/expert_kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/settle.cuh"
#include "kernels/cuda/swiglu.cuh"
#include "kernels/cuda/vector_product.cuh"
#include "kernels/plan/shared_memory.h"

namespace lockstep {
namespace {

constexpr int kCopyingWarps = 2;

struct ExpertOperands {
  TileSource weights[2];  // of a job's two runs: gate and up, or else one matrix twice
  ConstTensor x;
  Tensor out;
  ExpertOrder order{nullptr, 0};
  int most_tiles;
  int chosen;
  bool down;
  bool gated;
  Gating gating;
  int pitches[2];
  int tile_jobs;
  int job_outputs;
  int run_step;    // outputs from a job's first run to its second
  int stage_rows;  // of x
  int stages;
  VectorStage stage;
};

// Calls visit(tile, first output) for each of the block's jobs, having asked for the next one's
// tile. They are read through L2, as ExpertsDown does not wait before it reads them.
template <class Visit>
__device__ void for_each_job(const ExpertOperands& in, Visit visit) {
  const auto tile_of = [&](int job) {
    const ExpertTile* const tile = in.order.tiles() + min(job / in.tile_jobs, in.most_tiles - 1);
    return ptx::settled(reinterpret_cast<const int4*>(tile));
  };
  const int4* const first_tile = tile_of(blockIdx.x);
  const int32_t* const tile_count = ptx::settled(&in.order.tile_count());
  const int4* next_tile = tile_of(blockIdx.x + gridDim.x);
  uint32_t first_output = ptx::settled(blockIdx.x % in.tile_jobs * in.job_outputs);
  if (!in.down) ptx::await_earlier_kernels();
  int4 next = __ldcg(first_tile);
  const int jobs = __ldcg(tile_count) * in.tile_jobs;
#pragma unroll 1
  for (int job = blockIdx.x; job < jobs;) {
    // Only choices that were never made by a router can have more rows than there are tokens.
    const ExpertTile tile{next.x, next.y, min(next.z, in.stage_rows), next.w};
    next = __ldcg(next_tile);
    visit(tile, first_output);
    job += gridDim.x;
    first_output = job % in.tile_jobs * in.job_outputs;
    next_tile = tile_of(job + gridDim.x);
  }
}

__device__ int choice_of(const ExpertOperands& in, const ExpertTile& tile, int row) {
  return row == 0 ? tile.first_choice : __ldcg(in.order.choice_of_row() + tile.first_row + row);
}

__device__ int chunk_count(const ExpertOperands& in) {
  return ceil_div(in.x.columns, kChunkColumns);
}

// The next kernel is admitted only at the end, so that its weights follow these through memory and
// do not delay them. That also makes ExpertsUp a barrier, after which ExpertsDown can read the
// order, and fetch its own weights, without waiting.
__device__ void send_weights(const ExpertOperands& in, const Ring& ring) {
  Ring::Turn turn;
  for_each_job(in, [&](const ExpertTile& tile, int first_output) {
#pragma unroll 1
    for (int chunk = 0; chunk < chunk_count(in); ++chunk, ring.advance(turn)) {
      ring.open(turn, 2 * in.weights[0].bytes);
#pragma unroll
      for (int run = 0; run < 2; ++run) {
        ring.send(turn, in.stage.token_bytes + run * in.stage.run_bytes, in.weights[run],
                  tile.expert * in.pitches[run] + first_output + run * in.run_step, chunk, true);
      }
      ring.close(turn);
    }
  });
  ptx::admit_next_kernel();
  ring.drain();
}

__device__ void gather_rows(const ExpertOperands& in, const Ring& ring) {
  Ring::Turn turn;
  for_each_job(in, [&](const ExpertTile& tile, int) {
    const int row = min(static_cast<int>(threadIdx.x % kWarp), tile.rows - 1);
    const int source = in.down ? tile.first_row + row : choice_of(in, tile, row) / in.chosen;
    ptx::await_earlier_kernels();
#pragma unroll 1
    for (int chunk = 0; chunk < chunk_count(in); ++chunk, ring.advance(turn)) {
      ring.gather(turn, in.x, source, tile.rows, in.stage_rows, chunk);
    }
  });
  ptx::await_earlier_kernels();  // even with no job
  ring.drain(true);
}

// `own_target` is the row of `out` for the tile's row of this lane's number.
template <int kTokens>
__device__ void store_sums(const ExpertOperands& in, const WarpSums<kTokens>& sums, int rows,
                           int own_target, int output) {
#pragma unroll
  for (int place = 0; place < kTokens / 4; ++place) {
    const int row = place / 2 * 8 + threadIdx.x % 4 * 2 + place % 2;
    bf16* const out = in.out.row<bf16>(__shfl_sync(kAllLanes, own_target, row));
    const float first = sums[place / 2][place % 2];
    const float second = sums[place / 2][2 + place % 2];
    if (row >= rows || output >= in.out.columns) continue;
    out[output] =
        __float2bfloat16(in.gated ? swiglu(rounded(first), rounded(second), in.gating) : first);
    if (!in.gated && output + in.run_step < in.out.columns) {
      out[output + in.run_step] = __float2bfloat16(second);
    }
  }
}

template <DType kType, int kTokens>
__device__ void multiply(const ExpertOperands& in, const Ring& ring, int warp, uint32_t points) {
  const int lane = threadIdx.x % kWarp;
  const StageView view{in.stage_rows, in.stage.token_bytes, in.stage.run_bytes, in.weights[0].rows,
                       warp,          SharedPoints(points)};
  Ring::Turn turn;
  for_each_job(in, [&](const ExpertTile& tile, int first_output) {
    const int row = min(lane, tile.rows - 1);
    const int target = in.down ? choice_of(in, tile, row) : tile.first_row + row;
    WarpSums<kTokens> sums = {};
    accumulate_by_warp<kType, kTokens>(sums, ring, turn, chunk_count(in), view);
    ptx::await_earlier_kernels();  // over at once: the rows' warp has waited
    store_sums<kTokens>(in, sums, tile.rows, target, first_output + warp * kUnitRows + lane / 4);
  });
}

template <int kTokens, bool kTabled>
__global__ void __launch_bounds__((most_expert_warps(kTokens, kTabled) + kCopyingWarps) * kWarp, 1)
    vector_experts(const __grid_constant__ ExpertOperands in) {
  extern __shared__ __align__(Ring::kAlignment) std::byte shared[];
  const int warps = in.weights[0].rows / kUnitRows;
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  if (warp < 2) Ring::expect_use(in.weights[warp]);
  const uint32_t points = Ring::end_of(ptx::shared_address(shared), in.stages, in.stage.bytes);
  if (kTabled && in.stage.table_bytes > 0) SharedPoints::fill(points);
  const Ring ring(ptx::shared_address(shared), in.stages, in.stage.bytes, 1, warps, 1);
  if (warp == warps) {
    send_weights(in, ring);
  } else if (warp > warps) {
    gather_rows(in, ring);
  } else {
    with_type_of_family<kTabled>(in.weights[0].matrix.dtype, [&]<DType kType> {
      multiply<kType, kTokens>(in, ring, warp, points);
    });
  }
}

template <bool kTabled>
auto kernel_for(int tile_rows) {
  LS_CHECK(tile_rows == 8 || tile_rows == 16 || tile_rows == 32);
  return tile_rows == 8    ? vector_experts<8, kTabled>
         : tile_rows == 16 ? vector_experts<16, kTabled>
                           : vector_experts<32, kTabled>;
}

// `in` has what differs between the ops. `gate` is optional.
cudaError_t start(const Queue& queue, ExpertOperands in, const ExpertBatch& batch,
                  const ExpertMatrix& gate, const ExpertMatrix& matrix, int tile_rows) {
  LS_CHECK(in.x.columns % kExpertInputStep == 0 && rows_aligned(in.x, 16));
  const ExpertChoices& choices = batch.choices;
  const auto held = static_cast<int>(batch.held.size());
  in.order = {batch.order, choices.count()};
  in.most_tiles = most_expert_tiles(choices.count(), held, tile_rows);
  in.chosen = choices.chosen;
  in.gated = static_cast<bool>(gate.weight);

  const MatmulShape shape{.outputs = (in.gated ? 2 : 1) * matrix.outputs,
                          .inputs = in.x.columns,
                          .weight = matrix.weight.dtype};
  const int64_t likely_rows = ceil_div(int64_t{choices.count()} * held, batch.experts);
  const auto likely_tiles = static_cast<int>(std::min<int64_t>(likely_rows, held));
  const VectorTiling tiling =
      expert_vector_tiling(shape, choices.tokens, likely_tiles, tile_rows, queue.gpu);
  const int run_rows = tiling.warps * kUnitRows;
  in.run_step = in.gated ? 0 : run_rows;
  in.job_outputs = run_rows + in.run_step;
  in.tile_jobs = ceil_div(matrix.outputs, in.job_outputs);
  in.stage_rows = std::min(choices.tokens, tile_rows);
  in.stages = tiling.stages;
  in.stage = vector_stage(shape, choices.tokens, tiling);
  for (int run = 0; const ExpertMatrix& each : {in.gated ? gate : matrix, matrix}) {
    in.pitches[run] = each.pitch;
    if (const cudaError_t error =
            describe_tiles(queue, each.weight, run_rows, &in.weights[run++])) {
      return error;
    }
  }
  const int64_t blocks =
      std::min<int64_t>(int64_t{in.most_tiles} * in.tile_jobs, queue.gpu.multiprocessors);
  // Over half, or two blocks would share a multiprocessor while another has none.
  const int shared_bytes = std::max(vector_shared_bytes(in.stage, in.stages),
                                    shared_bytes_each(queue.gpu, 2) + Ring::kAlignment);
  const Grid grid{dim3(static_cast<unsigned>(blocks)), (tiling.warps + kCopyingWarps) * kWarp,
                  shared_bytes};
  const auto kernel =
      is_tabled(shape.weight) ? kernel_for<true>(tile_rows) : kernel_for<false>(tile_rows);
  return launch(queue, kernel, grid, in);
}

}  // namespace

cudaError_t configure_vector_experts(const GpuFacts& gpu) {
  for (const int tile_rows : {8, 16, 32}) {
    for (const auto kernel : {kernel_for<false>(tile_rows), kernel_for<true>(tile_rows)}) {
      const cudaError_t error = cudaFuncSetAttribute(
          kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, gpu.block_shared_bytes);
      if (error != cudaSuccess) return error;
    }
  }
  return cudaSuccess;
}

cudaError_t enqueue_vector(const Queue& queue, const ExpertsUp& op, int tile_rows) {
  return start(queue, {.x = op.x, .out = op.out, .gating = op.gating}, op.batch, op.gate, op.up,
               tile_rows);
}

cudaError_t enqueue_vector(const Queue& queue, const ExpertsDown& op, int tile_rows) {
  return start(queue, {.x = op.x, .out = op.out, .down = true}, op.batch, {}, op.down, tile_rows);
}

}  // namespace lockstep
