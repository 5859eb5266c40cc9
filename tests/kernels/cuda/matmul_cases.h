#pragma once

#include <vector>

#include "base/gating.h"
#include "kernels/plan/matmul_plan.h"

namespace lockstep {

// Elements before the first row, and between rows.
struct RowSpacing {
  int lead = 0;
  int gap = 0;

  bool aligns(DType type, int columns) const {
    return lead * size_of(type) % 16 == 0 && (columns + gap) * size_of(type) % 16 == 0;
  }
};

struct MatmulCase {
  MatmulShape shape;
  std::vector<int> tokens;  // ascending
  RowSpacing out;
  RowSpacing x;
  bool vendor = false;  // cuBLASLt too, which needs a trial first
  Gating gating;

  MatmulRequest request(int count) const {
    return {count, shape, Phase::kPrefill, x.aligns(DType::kBF16, shape.groups * shape.inputs),
            out.aligns(shape.out, shape.outputs + shape.paired_outputs)};
  }

  // What is run at a token count: every candidate of the planner, and where one is the matrix
  // kernel, also its tilings that only other sizes would make candidates.
  std::vector<Execution> executions(const MatmulPlanner& planner, const GpuFacts& gpu,
                                    int count) const;
};

std::vector<DType> gpu_weight_types();

// Those whose first weight has this type.
std::vector<MatmulCase> matmul_cases(DType weight);

}  // namespace lockstep
