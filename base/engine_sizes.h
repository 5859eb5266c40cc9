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

// What a GPU process takes beside its tensors: the driver's context, graphs, step inputs,
// attention's partial states, and its transport's buffers.
constexpr int64_t gpu_runtime_bytes(int ranks) { return int64_t{ranks > 1 ? 1600 : 1088} << 20; }

// What cuBLASLt asks for on Hopper.
inline constexpr int64_t kVendorWorkspaceBytes = 32 << 20;

// The most that a CPU's KV cache takes unless it is given a size.
inline constexpr int64_t kCpuCacheBytes = int64_t{4} << 30;

}  // namespace lockstep
