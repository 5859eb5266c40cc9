#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "kernels/cuda/matmul_runner.h"

namespace lockstep {

// A device's matmuls: it tunes them at start-up, keeps what it learns on disk, and then runs each
// as the planner says.
class MatmulLauncher {
 public:
  // Cards of one `device_name` share their findings, in `cache_folder` unless that is empty.
  MatmulLauncher(const Queue& queue, std::string device_name, std::filesystem::path cache_folder);
  MatmulLauncher(const MatmulLauncher&) = delete;
  MatmulLauncher& operator=(const MatmulLauncher&) = delete;

  // Refuses a workload that no kernel can run. Without cuBLASLt our own kernels do all the work,
  // unless the policy forces it.
  Status prepare(std::span<const MatmulWorkload> workloads, const KernelPolicy& policy);

  const Result<MatmulPlan>& plan(const MatmulRequest& request) { return runner_.plan(request); }
  Status enqueue(const MatmulTask& task, Phase phase) { return runner_.run(task, phase); }

  MatmulPlanner planner() const { return {queue_.gpu, policy_, findings_}; }
  int64_t workspace_bytes() const;

 private:
  Status open_library();
  std::string cache_key() const;

  Queue queue_;
  std::string device_name_;
  std::filesystem::path cache_folder_;
  KernelPolicy policy_;
  Findings findings_;
  bool library_sought_ = false;
  std::unique_ptr<CublasLt> library_;
  MatmulRunner runner_;
};

}  // namespace lockstep
