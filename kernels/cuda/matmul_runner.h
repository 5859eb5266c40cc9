#pragma once

#include <map>
#include <optional>
#include <vector>

#include "kernels/cuda/cublaslt.h"
#include "kernels/cuda/matmul_kernels.h"
#include "kernels/plan/matmul_plan.h"

namespace lockstep {

MatmulRequest request_of(const MatmulTask& task, Phase phase);

// Queues matmuls as a planner says, and owns the workspace that they need.
class MatmulRunner {
 public:
  explicit MatmulRunner(const Queue& queue) : queue_(queue) {}

  // Comes first, and again whenever the planner's findings have changed. `library` may be null if
  // they admit no algorithm.
  void follow(const MatmulPlanner& planner, const CublasLt* library);

  // The planner's answer, which is remembered.
  const Result<MatmulPlan>& plan(const MatmulRequest& request);

  Status run(const MatmulTask& task, Phase phase);
  // ErrorCode::kUnavailable if cuBLASLt declines the plan's algorithm.
  Status run(MatmulTask task, Phase phase, const MatmulPlan& plan);

  // Fails if the workspace would have to grow while a graph is being recorded.
  Status reserve(int64_t bytes);
  int64_t held_bytes() const { return held_bytes_; }

 private:
  Status run_vendor(const MatmulTask& task, const VendorAlgorithm& algorithm) const;
  Status run_unfused(const MatmulTask& task, Phase phase);

  Queue queue_;
  std::optional<MatmulPlanner> planner_;
  const CublasLt* library_ = nullptr;
  std::map<MatmulRequest, Result<MatmulPlan>> plans_;
  // The last is in use. Recorded graphs and queued work may still point to the others.
  std::vector<Buffer> workspaces_;
  int64_t workspace_bytes_ = 0;
  int64_t held_bytes_ = 0;
};

}  // namespace lockstep
