#pragma once

#include <vector>

#include "kernels/backend.h"
#include "tests/kernels/matrix/matrix.h"

namespace lockstep {

// A sequence's random queries, keys and values, one row for each position. Keys and values are the
// numbers that the cache stores, in `type` or else in e4m3.
struct AttentionContext {
  AttentionContext(const AttentionShape& shape, DType type, int length, uint64_t seed,
                   bool e4m3 = false);

  // Compares one position's output with a float64 reference.
  void compare(int position, const float* got, Comparison& comparison) const;

  AttentionShape shape;
  DType type;
  DType cache_type;
  float key_scale;
  float value_scale;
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

// Runs RopeCache on new random keys and values, and then Attention, as one op or as two. Returns
// the output, and the keys and the values of the whole cache. A head's last `unturned` elements
// have no rotation.
std::vector<Matrix> run_rope_attention(Backend& backend, const std::vector<AttentionRun>& runs,
                                       const AttentionSetup& setup, bool norms, bool fused,
                                       int unturned = 0);

}  // namespace lockstep
