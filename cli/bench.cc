#include "cli/bench.h"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <mutex>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "cli/bench_report.h"
#include "cli/inference_client.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

// Keeps a number of streams open: as one ends, the next request is sent.
class Load {
 public:
  Load(InferenceClient& client, const BenchOptions& options, uint64_t seed, uint32_t vocab_size)
      : client_(client), options_(options), seed_(seed), vocab_size_(vocab_size) {}

  // Each run has prompts of its own.
  Result<std::vector<StreamTiming>> run(int64_t requests) {
    end_ += requests;
    {
      std::vector<std::jthread> streams;
      for (int64_t i = 0; i < std::min<int64_t>(options_.concurrency, requests); ++i) {
        streams.emplace_back([this] { work(); });
      }
    }
    if (error_) return Failure(*error_);
    return std::exchange(timings_, {});
  }

 private:
  void work() {
    std::unique_lock lock(mutex_);
    while (next_ < end_ && !error_) {
      const int64_t number = next_++;
      lock.unlock();
      Result<StreamTiming> timing = measure(make_request(number));
      lock.lock();
      if (timing) {
        timings_.push_back(std::move(*timing));
      } else if (!error_) {
        error_ = timing.error();
      }
    }
  }

  v1::GenerateRequest make_request(int64_t number) const {
    std::seed_seq key{seed_, seed_ >> 32, static_cast<uint64_t>(number)};
    std::mt19937_64 random(key);
    v1::GenerateRequest request;
    for (int i = 0; i < options_.input_len; ++i) {
      request.mutable_token_ids()->add_ids(static_cast<int32_t>(random() % vocab_size_));
    }
    v1::GenerationOptions& options = *request.mutable_options();
    options.set_max_tokens(options_.output_len);
    options.set_ignore_eos(true);
    options.set_temperature(options_.temperature);
    options.set_top_k(0);  // a model's own defaults would change the sampler's work
    options.set_top_p(1);
    options.set_min_p(0);
    options.set_repetition_penalty(1);
    options.set_seed(random());
    return request;
  }

  Result<StreamTiming> measure(const v1::GenerateRequest& request) const {
    StreamTiming timing{.sent = now()};
    int received = 0;
    LS_TRY(client_.generate(request, [&](const v1::GenerateResponse& response) {
      const int tokens = response.output().token_ids_size();
      if (tokens > 0) timing.arrivals.push_back({now(), tokens});
      received += tokens;
      timing.prompt_tokens += static_cast<int64_t>(response.usage().prompt_tokens());
      timing.cached_tokens += static_cast<int64_t>(response.usage().cached_tokens());
    }));
    if (received != options_.output_len) {
      return internal_error("asked for {} tokens and got {}", options_.output_len, received);
    }
    return timing;
  }

  double now() const { return std::chrono::duration<double>(Clock::now() - origin_).count(); }

  InferenceClient& client_;
  const BenchOptions& options_;
  const uint64_t seed_;
  const uint32_t vocab_size_;
  const Clock::time_point origin_ = Clock::now();

  std::mutex mutex_;
  int64_t next_ = 0;
  int64_t end_ = 0;
  std::vector<StreamTiming> timings_;
  std::optional<Error> error_;
};

}  // namespace

Status run_bench(const BenchOptions& options) {
  LS_ASSIGN(const auto client, InferenceClient::create(options.client));
  LS_ASSIGN(const auto info, client->model_info());
  if (int64_t{options.input_len} + options.output_len > info.max_model_len()) {
    return invalid("--input-len {} and --output-len {} exceed the model's context of {} tokens",
                   options.input_len, options.output_len, info.max_model_len());
  }
  const int requests = options.requests.value_or(4 * options.concurrency);
  const BenchSetting setting{.model = info.model(),
                             .fingerprint = info.system_fingerprint(),
                             .input_len = options.input_len,
                             .output_len = options.output_len,
                             .concurrency = std::min(options.concurrency, requests),
                             .seed = options.seed.value_or(std::random_device()())};

  Load load(*client, options, setting.seed, info.vocab_size());
  LS_TRY(load.run(int64_t{options.warmup} * setting.concurrency));
  LS_ASSIGN(const auto timings, load.run(requests));
  const BenchFigures figures = summarize(timings);
  std::cout << (options.json ? bench_json : bench_table)(setting, figures) << std::flush;
  return {};
}

}  // namespace lockstep
