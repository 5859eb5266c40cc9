#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

// One request as its client saw it. Times are seconds since the run began.
struct StreamTiming {
  struct Arrival {
    double time = 0;
    int tokens = 0;  // a client that falls behind gets several at once
  };

  double sent = 0;
  std::vector<Arrival> arrivals;  // not empty
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
};

struct Spread {
  int64_t samples = 0;  // without any, the rest mean nothing
  double median = 0;
  double p99 = 0;  // the value that 99% are at least as good as
};

struct BenchFigures {
  int64_t requests = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t output_tokens = 0;
  double seconds = 0;  // from the first request to the last token
  Spread first_token_ms;
  Spread inter_token_ms;
  Spread decode_rate;   // of one stream: tokens after its first, over their time
  Spread prefill_rate;  // of one request: uncached prompt tokens over the time to its first token
};

// `streams` is not empty.
BenchFigures summarize(const std::vector<StreamTiming>& streams);

// What was run.
struct BenchSetting {
  std::string model;
  std::string fingerprint;
  int input_len = 0;
  int output_len = 0;
  int concurrency = 0;
  uint64_t seed = 0;
};

std::string bench_table(const BenchSetting& setting, const BenchFigures& figures);
std::string bench_json(const BenchSetting& setting, const BenchFigures& figures);

}  // namespace lockstep
