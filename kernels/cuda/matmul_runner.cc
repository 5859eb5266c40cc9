#include "kernels/cuda/matmul_runner.h"

#include <bit>

#include "kernels/cuda/memory.h"
#include "kernels/matmul_groups.h"
#include "kernels/packed_layout.h"

namespace lockstep {
namespace {

constexpr int kAlignment = 16;

// A blocked weight has no rows of its own, only units, which are all multiples of 16 bytes.
bool weight_aligned(ConstTensor weight) {
  return is_blocked(weight.dtype) ? reinterpret_cast<uintptr_t>(weight.data) % kAlignment == 0
                                  : rows_aligned(weight, kAlignment);
}

Status launched(cudaError_t error, const MatmulTask& task, const Execution& execution) {
  if (error == cudaSuccess) return {};
  return checked(error, fmt::format("to launch {} at {} tokens as {}", describe(task.shape()),
                                    task.product.x.rows, describe(execution)));
}

}  // namespace

MatmulRequest request_of(const MatmulTask& task, Phase phase) {
  const Matmul& op = task.product;
  return {.tokens = op.x.rows,
          .shape = task.shape(),
          .phase = phase,
          .inputs_aligned = rows_aligned(op.x, kAlignment) && weight_aligned(op.weight) &&
                            (!op.paired || weight_aligned(op.paired)),
          .output_aligned = rows_aligned(op.out, kAlignment)};
}

void MatmulRunner::follow(const MatmulPlanner& planner, const CublasLt* library) {
  planner_.emplace(planner);
  library_ = library;
  plans_.clear();
}

const Result<MatmulPlan>& MatmulRunner::plan(const MatmulRequest& request) {
  const auto known = plans_.find(request);
  if (known != plans_.end()) return known->second;
  return plans_.emplace(request, planner_->plan(request)).first->second;
}

Status MatmulRunner::reserve(int64_t bytes) {
  if (bytes <= workspace_bytes_) return {};
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  LS_TRY(checked(cudaStreamIsCapturing(queue_.stream, &capture), "to query a stream"));
  if (capture != cudaStreamCaptureStatusNone) {
    return internal_error("a matmul that was not prepared needs {} of workspace inside a graph",
                          ByteSize{bytes});
  }
  LS_ASSIGN(Buffer larger, allocate_on_device(bytes));
  workspaces_.push_back(std::move(larger));
  workspace_bytes_ = bytes;
  held_bytes_ += bytes;
  return {};
}

Status MatmulRunner::run(const MatmulTask& task, Phase phase) {
  MatmulRequest request = request_of(task, phase);
  const Result<MatmulPlan>& planned = plan(request);
  LS_TRY(planned);
  Status status = run(task, phase, *planned);
  if (status || status.error().code != ErrorCode::kUnavailable) return status;
  request.output_aligned = false;  // which rules out cuBLASLt, and nothing else
  const Result<MatmulPlan>& own = plan(request);
  LS_TRY(own);
  return run(task, phase, *own);
}

Status MatmulRunner::run(MatmulTask task, Phase phase, const MatmulPlan& plan) {
  const Execution& execution = plan.execution;
  const int64_t bytes = launch_workspace(execution.kernel, task.shape(), task.product.x.rows);
  // Doubling bounds what the outgrown workspaces hold.
  if (bytes > workspace_bytes_) LS_TRY(reserve(std::bit_ceil(static_cast<uint64_t>(bytes))));
  task.workspace = workspaces_.empty() ? nullptr : workspaces_.back().get();
  switch (execution.kernel) {
    case MatmulKernel::kVector:
      return launched(enqueue_vector(queue_, task, execution.vector), task, execution);
    case MatmulKernel::kMatrix:
      return launched(enqueue_matrix(queue_, task, execution.matrix), task, execution);
    case MatmulKernel::kVendor:
      return run_vendor(task, plan.algorithm);
    case MatmulKernel::kUnfused:
      return run_unfused(task, phase);
    case MatmulKernel::kGeneric:
      break;
  }
  return launched(enqueue_generic(queue_, task.product), task, execution);
}

Status MatmulRunner::run_vendor(const MatmulTask& task, const VendorAlgorithm& algorithm) const {
  Matmul op = task.product;
  if (is_blocked(op.weight.dtype)) {
    const Tensor expanded{task.workspace, DType::kBF16, op.weight.rows, op.weight.columns,
                          op.weight.columns};
    LS_TRY(launched(enqueue_expand(queue_, op.weight, expanded), task, {MatmulKernel::kVendor}));
    op.weight = expanded;
  }
  if (library_ && library_->enqueue(op, algorithm, queue_.stream)) return {};
  return unavailable("cuBLASLt declined {}", describe(task.shape()));
}

Status MatmulRunner::run_unfused(const MatmulTask& task, Phase phase) {
  const Matmul& op = task.product;
  if (op.groups > 1) {
    for (int group = 0; group < op.groups; ++group) {
      LS_TRY(run({.product = group_of(op, group, kUnitRows)}, phase));
    }
    return {};
  }
  if (task.epilogue == Epilogue::kStore) {
    const auto half = [&](ConstTensor weight, int first) {
      const Tensor out = op.out.slice_columns({first, first + weight.rows});
      return run({.product = {.x = op.x, .weight = weight, .out = out, .role = op.role}}, phase);
    };
    LS_TRY(half(op.weight, 0));
    return half(op.paired, op.weight.rows);
  }
  LS_TRY(run({.product = op}, phase));
  return launched(task.epilogue == Epilogue::kSwiGlu
                      ? enqueue(queue_, SwiGlu{op.out, task.result, task.gating})
                      : enqueue(queue_, Nominate{op.out, task.first_id, task.result}),
                  task, {MatmulKernel::kUnfused});
}

}  // namespace lockstep
