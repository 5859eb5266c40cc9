#pragma once

#include <cstdint>
#include <optional>

#include "base/error.h"
#include "cli/client_options.h"

namespace lockstep {

struct BenchOptions {
  ClientOptions client;
  int input_len = 512;          // --input-len: tokens in each prompt
  int output_len = 128;         // --output-len: tokens in each answer
  int concurrency = 1;          // --concurrency: streams open at once
  std::optional<int> requests;  // --requests: timed in all; unset: 4 for each stream
  int warmup = 1;               // --warmup: untimed requests for each stream
  // --seed: of prompts and sampling. Unset: a new one, so that a second run misses the cache too.
  std::optional<uint64_t> seed;
  float temperature = 0;  // --temperature
  bool json = false;      // --json: print one JSON object instead of a table
};

// Measures a running server, and prints the figures to standard output.
Status run_bench(const BenchOptions& options);

}  // namespace lockstep
