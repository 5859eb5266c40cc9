#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "kernels/plan/gpu_facts.h"
#include "kernels/plan/matmul_shape.h"

// The vector kernel: for few tokens, where reading the weights is all the cost.

namespace lockstep {

// A block takes `tokens` tokens and warps * units * 8 rows of the weight, and buffers `stages` runs
// of 256 inputs. `tokens` and `units` pick the instantiation.
struct VectorTiling {
  int tokens = 8;
  int units = 1;
  int warps = 1;
  int stages = 3;

  auto operator<=>(const VectorTiling&) const = default;
};

// The tilings that run all of `shape` in one launch, its pair and epilogue included, the likely
// fastest first. None if the kernel cannot. Rows of x and of the weights must start on 16 bytes.
std::vector<VectorTiling> vector_tilings(const MatmulShape& shape, int tokens, const GpuFacts& gpu);

int64_t vector_workspace_bytes(const MatmulShape& shape, int tokens);

}  // namespace lockstep
