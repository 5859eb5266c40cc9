#pragma once

#include <vector>

#include "kernels/backend.h"
#include "tests/kernels/matrix/matrix.h"

namespace lockstep {

// A sequence's random queries, keys and values, one row for each position.
struct AttentionContext {
  AttentionContext(const AttentionShape& shape, DType type, int length, uint64_t seed);

  // Compares one position's output with a float64 reference.
  void compare(int position, const float* got, Comparison& comparison) const;

  AttentionShape shape;
  DType type;
  Matrix q;
  Matrix keys;
  Matrix values;
};

// The positions of a context that one step computes.
struct AttentionRun {
  const AttentionContext* context;
  Range positions;
};

struct AttentionSetup {
  // Slots that a run cannot see hold NaN. Otherwise the runs of a context share all its pages.
  bool hide_unseen = true;
  int partial_slots = 0;  // ignored where the backend has no use for them
  enum { kExact, kOne, kTooMany } launch = kExact;
};

// Runs one batch on shuffled pages, and returns the output of each run. Expects the rows between
// the runs and the cache to be left alone.
std::vector<Matrix> run_attention(Backend& backend, const std::vector<AttentionRun>& runs,
                                  const AttentionSetup& setup);

}  // namespace lockstep
