#pragma once

#include <utility>
#include <vector>

#include "base/engine.h"
#include "cli/flags.h"
#include "cli/kernel_flags.h"
#include "cli/speculation_flags.h"

namespace lockstep {

// The engine's flags that decide what a worker's memory holds, with kernel_flags() and
// speculation_flags() among them.
inline std::vector<Flag> memory_flags(EngineOptions& o) {
  std::vector<Flag> flags{
      {"numerics", "exact|fast", "fast gives up the promise of the same bits [exact]",
       one_of(o.numerics, {"exact", "fast"})},
      {"max-model-len", "SIZE", "tokens of prompt and output [the model's, or what fits]",
       parsed(o.max_model_len, parse_size, int64_t{1} << 30)},
      {"max-num-seqs", "N", "sequences in an attention group's step [256]",
       parsed(o.max_num_seqs, parse_int, 1, 1 << 16)},
      {"max-num-batched-tokens", "SIZE", "tokens in that step [chosen for the device]",
       parsed(o.max_num_batched_tokens, parse_size, int64_t{1} << 20)},
      {"gpu-memory-utilization", "SHARE", "of a GPU's memory that a worker takes [0.9]",
       parsed(o.gpu_memory_utilization, parse_number, 0.001, 1.0)},
      {"kv-cache-memory-bytes", "SIZE", "of each worker's KV cache, such as 4G",
       parsed(o.kv_cache_memory_bytes, parse_size, int64_t{1} << 50)},
  };
  for (Flag& flag : kernel_flags(o)) flags.push_back(std::move(flag));
  for (Flag& flag : speculation_flags(o)) flags.push_back(std::move(flag));
  return flags;
}

}  // namespace lockstep
