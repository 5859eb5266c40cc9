#pragma once

#include <chrono>
#include <memory>

#include "kernels/cuda/matmul_runner.h"
#include "kernels/cuda/trial_operands.h"
#include "kernels/plan/tuner.h"

namespace lockstep {

// Runs the tuner's trials on the current device. It takes no memory until the first of them, and
// gives it all back when it goes.
class GpuMeasurer final : public Measurer {
 public:
  using Clock = std::chrono::steady_clock;

  // `findings` are those that the tuner is adding to. `library` may be null.
  GpuMeasurer(const Queue& queue, const KernelPolicy& policy, const Findings& findings,
              const CublasLt* library, Clock::time_point start);

  TuningTime elapsed() override { return Clock::now() - start_; }
  Result<std::vector<VendorAlgorithm>> algorithms(const MatmulRequest& request) override;
  Result<bool> same_bits(const MatmulRequest& request, const MatmulPlan& plan) override;
  Result<std::optional<TuningTime>> time(const MatmulRequest& request,
                                         const MatmulPlan& plan) override;

 private:
  Status pose(const MatmulRequest& request);
  // False if the plan cannot be launched.
  Result<bool> attempt(const MatmulTask& task, const MatmulRequest& request,
                       const MatmulPlan& plan);
  Result<TuningTime> time_graph(cudaGraph_t graph) const;

  Queue queue_;
  KernelPolicy policy_;
  const Findings& findings_;
  const CublasLt* library_;
  Clock::time_point start_;
  const Findings nothing_found_;
  TrialOperands operands_;
  MatmulRunner runner_;
  MatmulRunner reference_;
  int reference_tokens_ = 0;  // rows of the posed reference that have been computed
  Buffer differs_{nullptr, nullptr};
};

}  // namespace lockstep
