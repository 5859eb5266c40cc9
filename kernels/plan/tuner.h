#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "kernels/plan/matmul_plan.h"

// The search at start-up: what to measure, in which order, and what to believe.

namespace lockstep {

using TuningTime = std::chrono::duration<double>;

inline constexpr TuningTime kTuningBudget{5};

// A challenger may take at most this share of the incumbent's time.
inline constexpr double kWinningShare = 0.97;

// A device and its clock. A failure is the device's, and ends the search; ErrorCode::kExhausted
// only skips what had no memory to run in.
class Measurer {
 public:
  virtual ~Measurer() = default;

  // Since the budget began.
  virtual TuningTime elapsed() = 0;
  // cuBLASLt's choices for a plain matmul, its favourite first.
  virtual Result<std::vector<VendorAlgorithm>> algorithms(const MatmulRequest& request) = 0;
  // Whether the plan gives the bits of our own untuned kernels.
  virtual Result<bool> same_bits(const MatmulRequest& request, const MatmulPlan& plan) = 0;
  // Of one run, with its parts and epilogue. None if the plan cannot be launched.
  virtual Result<std::optional<TuningTime>> time(const MatmulRequest& request,
                                                 const MatmulPlan& plan) = 0;
};

// Adds to `findings` within the budget. A band that they already have is not timed again, even if
// the earlier search ran out of time before it, but cuBLASLt is still admitted where it is wanted
// and has not been tried. A band that had no memory, or a single token that had no time, is left
// for the next search.
Status tune(std::span<const MatmulWorkload> workloads, const GpuFacts& gpu,
            const KernelPolicy& policy, Measurer& measurer, Findings& findings);

// What `tune` would find if cuBLASLt gave our bits wherever it is wanted, and nothing were timed.
Findings supposed_findings(std::span<const MatmulWorkload> workloads, const GpuFacts& gpu,
                           const KernelPolicy& policy);

}  // namespace lockstep
