#pragma once

#include <algorithm>
#include <cstdint>

#include "base/engine.h"

// Sizes that an engine chooses for itself, and that whoever plans its memory must know too.

namespace lockstep {

// A CPU step of more tokens is no more efficient, and delays every stream in it.
inline int step_tokens(const EngineOptions& options, bool gpu) {
  return options.max_num_batched_tokens.value_or(gpu ? 2048 : 256);
}

// Scoring a prompt makes its logits in turns of this many rows.
inline int logit_rows(const EngineOptions& options, bool gpu) {
  return std::min(step_tokens(options, gpu), std::max(options.max_num_seqs, 128));
}

// Of one sequence in one step. A predictor looks one token ahead.
inline int drafts_of(const EngineOptions& options) {
  if (options.speculation == Speculation::kNgram) return options.max_drafts.value_or(7);
  return options.speculation == Speculation::kMtp ? 1 : 0;
}

// The most running sequences of an attention group that may have penalties. Each takes as much
// memory for its tallies as a row of logits.
inline constexpr int kMaxTallySeats = 256;

// Of an attention group, or of those that share experts. At most one of the two is neither one rank
// nor the whole replica, and then this is its size.
inline int inner_ranks(Parallelism parallelism) {
  return parallelism.attention_groups() > 1 ? parallelism.tensor : parallelism.expert_sharers();
}

// How many transports each rank opens: one across the replica, and one among its inner_ranks().
inline int transports_of(Parallelism parallelism) {
  if (parallelism.ranks() == 1) return 0;
  const int inner = inner_ranks(parallelism);
  return inner > 1 && inner < parallelism.ranks() ? 2 : 1;
}

// What a GPU process takes beside its tensors: the driver's context, graphs, step inputs,
// attention's partial states, and its transports' buffers.
inline int64_t gpu_runtime_bytes(Parallelism parallelism) {
  return int64_t{1088 + 512 * transports_of(parallelism)} << 20;
}

// What cuBLASLt asks for on Hopper.
inline constexpr int64_t kVendorWorkspaceBytes = 32 << 20;

// The most that a CPU's KV cache takes unless it is given a size.
inline constexpr int64_t kCpuCacheBytes = int64_t{4} << 30;

}  // namespace lockstep
