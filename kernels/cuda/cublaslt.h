#pragma once

#include <cublasLt.h>

#include <memory>
#include <vector>

#include "kernels/backend.h"
#include "kernels/plan/findings.h"

namespace lockstep {

// The few calls of cuBLASLt that we use. The library is loaded at run time.
class CublasLt {
 public:
  // For the current device.
  static Result<std::unique_ptr<CublasLt>> open();
  ~CublasLt();

  size_t version() const;

  // The library's choices for a plain matmul whose weight has been made bf16, the fastest first.
  // They take any operands whose rows start on 16 bytes. Only for fast numerics may they split K.
  std::vector<VendorAlgorithm> candidates(const MatmulShape& shape, int tokens,
                                          Numerics numerics) const;

  // False, with nothing queued, if the algorithm does not take this op.
  bool enqueue(const Matmul& op, const VendorAlgorithm& algorithm, cudaStream_t stream) const;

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
