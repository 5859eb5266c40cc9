#pragma once

#include <cstdint>

#include "base/range.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// The device memory in which one rank runs attention of any kind, a layer at a time. Only the
// scores depend on the context, and they are bounded.
struct MixerScratch {
  // A row for each token of a step, in the activation type.
  int down = 0;      // all that is projected from the hidden state
  int queries = 0;   // all that is projected from the queries' low-rank form
  int absorbed = 0;  // AbsorbQueries::out
  int mixed = 0;     // the output of LatentAttention or PooledAttention

  int selected = 0;    // an int32 for each token and each of these
  int64_t scores = 0;  // floats in all; a step scores as many tokens at a time as they hold

  int64_t bytes(int tokens, DType activations) const {
    int64_t row = selected * int64_t{sizeof(int32_t)};
    for (const int columns : {down, queries, absorbed, mixed}) {
      row += bytes_of(activations, round_up(columns, 8));
    }
    return tokens * row + scores * int64_t{sizeof(float)};
  }
};

// A row of index scores has whole multiples of this.
inline constexpr int kScoreColumnStep = 4;

// What one rank runs attention for.
struct MixerDemand {
  int heads = 0;
  int kv_heads = 0;
  int tokens = 0;  // in a step
  int context = 0;
  bool gpu = false;
};

// `spec` is not recurrent.
MixerScratch mixer_scratch(const ModelSpec& spec, const MixerDemand& demand);

// The inputs of a layer's output projection that those heads make.
Range mixed_columns(const ModelSpec& spec, Range heads);

// For each token of a step: its residual streams, if the model has any, and their mixes.
int64_t stream_bytes(const ModelSpec& spec, DType activations);

}  // namespace lockstep
