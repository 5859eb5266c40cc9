#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "kernels/plan/gpu_facts.h"
#include "kernels/plan/matmul_shape.h"

// The matrix kernel: wgmma on tiles that the copy engine brings. It needs GpuCode::kSm90a.

namespace lockstep {

// A block's tile of the product. `tokens` and `rows` pick the instantiation.
struct MatrixTiling {
  int tokens = 0;
  int rows = 0;     // of the weight
  int cluster = 1;  // blocks that share their copies
  int stages = 0;

  auto operator<=>(const MatrixTiling&) const = default;
};

// FP8 tensor cores have an arithmetic of their own, so where this holds no other kernel may run the
// shape. This one then takes any geometry and alignment, though not every pair or epilogue.
constexpr bool needs_matrix_kernel(DType weight, MatmulRole role, const GpuFacts& gpu) {
  return weight == DType::kFP8 && role != MatmulRole::kRouter && gpu.code == GpuCode::kSm90a;
}

// As vector_tilings().
std::vector<MatrixTiling> matrix_tilings(const MatmulShape& shape, int tokens, const GpuFacts& gpu);

int64_t matrix_workspace_bytes(const MatmulShape& shape, int tokens);

}  // namespace lockstep
