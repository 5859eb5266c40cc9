#pragma once

#include <cublasLt.h>

#include <memory>
#include <vector>

#include "kernels/backend.h"

namespace lockstep {

// The few calls of cuBLASLt that we use. The library is loaded at run time.
class CublasLt {
 public:
  using Algorithm = cublasLtMatmulAlgo_t;

  // For the current device.
  static Result<std::unique_ptr<CublasLt>> open();
  ~CublasLt();

  // The library's choices among algorithms that do not split K, the fastest first. They take any
  // operands whose rows start on 16 bytes.
  std::vector<Algorithm> candidates(const Matmul& op) const;

  // False, with nothing queued, if the algorithm does not take this op.
  bool enqueue(const Matmul& op, const Algorithm& algorithm, cudaStream_t stream) const;

 private:
  struct Api;
  class Layouts;

  CublasLt(const Api& api, Buffer workspace) : api_(api), workspace_(std::move(workspace)) {}
  static Result<Api> load();

  const Api& api_;
  Buffer workspace_;
  cublasLtHandle_t handle_ = nullptr;
  cublasLtMatmulDesc_t product_ = nullptr;
  cublasLtMatmulPreference_t preference_ = nullptr;
};

}  // namespace lockstep
