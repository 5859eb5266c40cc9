#include "tests/worker/engine/local_replica.h"

#include <future>

#include "tests/support/results.h"
#include "worker/engine/open_device.h"
#include "worker/engine/replica_rank.h"

namespace lockstep {

Rank::Listener Audience::listener() {
  const auto on_failure = [this](const Error& error) {
    const std::lock_guard lock(mutex_);
    failure_ = error;
    changed_.notify_all();
  };
  return {[this](const EngineReport& report) { note(report); }, on_failure,
          [this, id = listeners_++](const std::vector<LayerLoads>& layers) { note(layers, id); }};
}

void Audience::clear() {
  const std::lock_guard lock(mutex_);
  answers_.clear();
  ended_ = 0;
  failure_.reset();
}

Answers Audience::await(size_t requests) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return failure_ || ended_ == requests; });
  if (failure_) throw std::runtime_error(failure_->message);
  return answers_;
}

std::map<int, std::map<int, int64_t>> Audience::await_loads(int64_t choices) {
  std::map<int, std::map<int, int64_t>> tokens;
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::seconds(20), [&] {
    tokens.clear();
    int64_t total = 0;
    for (const auto& [listener, layers] : loads_) {
      for (const LayerLoads& layer : layers) {
        for (int expert = layer.first_expert; const ExpertLoad& load : layer.experts) {
          if (load.tokens > 0) tokens[layer.layer][expert] += load.tokens;
          total += load.tokens;
          ++expert;
        }
      }
    }
    return total >= choices;
  });
  return tokens;
}

EngineStats Audience::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void Audience::note(const EngineReport& report) {
  const std::lock_guard lock(mutex_);
  stats_ = report.stats;
  for (const RequestUpdate& update : report.updates) {
    answers_[update.id].add(update);
    ended_ += update.last();
  }
  changed_.notify_all();
}

void Audience::note(const std::vector<LayerLoads>& layers, int listener) {
  const std::lock_guard lock(mutex_);
  EXPECT_NE(loads_[listener], layers) << "loads were reported though they had not changed";
  loads_[listener] = layers;
  changed_.notify_all();
}

LocalReplica::LocalReplica(const std::string& device, Parallelism parallelism,
                           EngineOptions options, const std::vector<int>& shares,
                           const ModelSpec& spec)
    : metrics(parallelism.ranks()) {
  options.transport = Transport::kUcx;
  for (int rank = 0; rank < parallelism.ranks(); ++rank) {
    Backend& backend = *backends_.emplace_back(must(open_device(device, 1)));
    models_.push_back(must(
        load_model(spec, *dummy_weights(backend), options, backend, {parallelism, rank, shares})));
  }
  form();
}

void LocalReplica::form() {
  for (const auto& rank : ranks) rank->abort();
  ranks.clear();
  std::vector<std::string> addresses;
  for (size_t i = 0; i < models_.size(); ++i) {
    ranks.push_back(must(open_rank(models_[i], *backends_[i], metrics[i])));
    addresses.push_back(ranks.back()->address());
  }
  audience.clear();
  std::vector<std::future<Result<EngineInfo>>> starts;
  for (const auto& rank : ranks) {
    starts.push_back(std::async(std::launch::async, [&, listener = audience.listener()] {
      return rank->start(addresses, listener);
    }));
  }
  for (auto& start : starts) must(start.get());
}

Answers LocalReplica::serve(const std::vector<Request>& requests,
                            const std::shared_ptr<const TokenBytes>& vocabulary) {
  audience.clear();
  for (const Request& request : requests) ranks[0]->submit(request, vocabulary);
  return audience.await(requests.size());
}

}  // namespace lockstep
