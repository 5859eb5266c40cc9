#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>

#include "kernels/cuda/cublaslt.h"
#include "kernels/cuda/kernels.h"

namespace lockstep {

// Runs each matmul as plan_matmul() says, and keeps the cuBLASLt algorithms that earned their
// place.
class MatmulLauncher {
 public:
  explicit MatmulLauncher(const Queue& queue) : queue_(queue) {}

  // For each shape and band of token counts, pins an algorithm whose bits equal our own
  // kernel's at both ends of the band. Without the library, our kernels do all the work.
  Status admit(std::span<const MatmulShape> shapes, int max_tokens);

  MatmulPlan plan(const Matmul& op) const;
  cudaError_t enqueue(const Matmul& op) const;

 private:
  struct Pinned {
    int first_tokens;
    CublasLt::Algorithm algorithm;
  };
  using Bands = std::map<int, Pinned>;  // by the last token count of the band

  Result<Bands> admit(const MatmulShape& shape, int max_tokens) const;
  const CublasLt::Algorithm* pinned(const Matmul& op) const;

  Queue queue_;
  std::optional<std::unique_ptr<CublasLt>> library_;  // null inside once it was found missing
  std::map<MatmulShape, int> tried_;                  // up to how many tokens
  std::map<MatmulShape, Bands> admitted_;
};

}  // namespace lockstep
