#pragma once

#include "tests/kernels/matrix/latent_parts.h"
#include "tests/kernels/matrix/weight.h"

namespace lockstep {

// Random inputs of AbsorbQueries and of ExpandValues, which share a weight.
struct ProjectionProblem {
  ProjectionProblem(const LatentShape& shape, DType type, DType weight_type, int tokens,
                    Pairing pairing = Pairing::kNeighbours, Scales scales = Scales::kAlike);

  // What a rank with these heads has.
  ProjectionProblem slice(Range heads) const;

  // The absorbed queries, and beside them the expanded values.
  Matrix run(Backend& backend, Range tokens) const;

  // Compares every `step`-th token's results with a float64 reference.
  testing::AssertionResult matches(const Matrix& got, int step = 1) const;

  LatentShape shape;
  DType type;
  HostWeight weight;
  HostRotary rotary;
  Matrix q;
  Matrix latents;
};

}  // namespace lockstep
