// Launches ScanChunks as scan_plan.h chooses.

#include <algorithm>
#include <bit>

#include "kernels/cuda/recurrent_kernels.h"
#include "kernels/cuda/scan_job.h"
#include "kernels/plan/scan_plan.h"

namespace lockstep {
namespace {

Recurrence narrowed(Recurrence op, Range heads) {
  RecurrentShape& shape = op.shape;
  const auto skip = [&](const float*& weights, int of_each_head) {
    if (weights) weights += heads.begin * of_each_head;
  };
  RecurrentWeights& weights = op.weights;
  skip(weights.dt_bias, 1);
  skip(weights.skip, 1);
  skip(weights.b_bias, shape.rank * shape.state);
  skip(weights.c_bias, shape.rank * shape.state);
  skip(weights.mimo_x, shape.rank * shape.head_dim);
  skip(weights.mimo_z, shape.rank * shape.head_dim);
  skip(weights.mimo_out, shape.rank * shape.head_dim);
  skip(weights.out_norm, shape.head_dim);
  for (ConstTensor* x : {&op.dt, &op.a, &op.trap}) *x = x->slice_columns(heads);
  for (ConstTensor* x : {&op.z, &op.x}) *x = x->slice_columns(heads.scaled(shape.head_dim));
  op.out = op.out.slice_columns(heads.scaled(shape.head_dim));
  op.states = op.states.slice_columns(heads.scaled(shape.head_floats()));
  shape.first_head += static_cast<int>(heads.begin);
  shape.heads = static_cast<int>(heads.size());
  return op;
}

ScanJob job_of(const ScanChunks& op, ScanPath path, int heads) {
  const RecurrentShape& shape = op.recurrence.shape;
  const ScanScratchLayout layout = lay_out_scan(shape, path, op.chunks, heads);
  std::byte* const scratch = op.scratch.data;
  const auto floats = [&](int64_t at) { return reinterpret_cast<float*>(scratch + at); };
  return {.op = op.recurrence,
          .padded = PaddedScanShape(shape),
          .runs = op.runs,
          .run_count = op.count,
          .chunks = op.chunks,
          .rank_bits = std::countr_zero(static_cast<unsigned>(shape.rank)),
          .operands = path.scan == ScanKernel::kGeneric ? DType::kF32 : DType::kBF16,
          .aligned_inputs = rows_aligned(op.recurrence.x, 16),
          .places = reinterpret_cast<ChunkPlace*>(scratch + layout.places),
          .mixing = scratch + layout.mixing,
          .rates = floats(layout.rates),
          .weights = floats(layout.weights),
          .gates = reinterpret_cast<ChunkGates*>(scratch + layout.gates),
          .turns = floats(layout.turns),
          .start_angles = floats(layout.start_angles),
          .links = floats(layout.links),
          .states = scratch + layout.states};
}

cudaError_t enqueue_pass(const Queue& queue, const ScanJob& job, ScanPath path) {
  if (const cudaError_t error = enqueue_scan_borders(queue, job)) return error;
  const cudaError_t error =
      path.state == ScanKernel::kGeneric
          ? enqueue_generic_states(queue, job)
          : enqueue_tiled_states(queue, job, path.state == ScanKernel::kStreamed);
  if (error) return error;
  return path.scan == ScanKernel::kGeneric
             ? enqueue_generic_outputs(queue, job)
             : enqueue_tiled_outputs(queue, job, path.scan == ScanKernel::kStreamed);
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const ScanChunks& op) {
  const RecurrentShape& shape = op.recurrence.shape;
  if (!check_recurrent_shape(shape)) return cudaErrorInvalidValue;
  const ScanPath path = plan_scan(shape, op.recurrence.out.dtype);
  if (op.taken) *op.taken = path;
  const int heads = scan_heads_at_once(shape, path, op.chunks, op.scratch.bytes);
  if (heads == 0) return cudaErrorInvalidValue;

  ScanJob job = job_of(op, path, heads);
  cudaError_t error = enqueue_scan_tokens(queue, job);
  for (int first = 0; first < shape.heads && !error; first += heads) {
    job.op = narrowed(op.recurrence, {first, std::min(first + heads, shape.heads)});
    error = enqueue_pass(queue, job, path);
  }
  return error;
}

}  // namespace lockstep
