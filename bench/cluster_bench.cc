// The CPU time that the coordinator's core spends on a request. The workers are simulated: their
// messages are made with the timer stopped, and no socket, codec or text is involved.

#include <benchmark/benchmark.h>

#include <map>
#include <random>
#include <utility>
#include <vector>

#include "base/check.h"
#include "coordinator/core/cluster.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr int kRequestsPerWorker = 8;
constexpr int kOutputTokens = 128;
constexpr int kConversationsPerSystemPrompt = 64;
constexpr int kCachePages = 30'000;
constexpr auto kStep = 10ms;
constexpr auto kTick = 50ms;

// Each worker is a replica, which is the hardest case for routing.
class SimulatedCluster {
 public:
  explicit SimulatedCluster(int workers) : cluster_({.replicas = workers}) {
    cluster_.set_model("model", {.vocab_size = 1024,
                                 .hidden_size = 512,
                                 .intermediate_size = 1024,
                                 .heads = 8,
                                 .kv_heads = 8,
                                 .head_dim = 64,
                                 .max_positions = 1 << 17,
                                 .layers = {{}}});
    for (int i = 0; i < workers; ++i) {
      const DeviceInfo device{.family = "cpu", .memory_bytes = int64_t{1} << 40};
      cluster_.receive(cluster_.connect(now_), Hello{.host = std::to_string(i), .device = device},
                       now_);
    }
    cluster_.tick(now_);
    for (const Outgoing& send : cluster_.take_commands().sends) {
      const auto* const assign = std::get_if<Assign>(&send.message);
      if (!assign) continue;
      workers_[send.worker].epoch = assign->epoch;
      cluster_.receive(send.worker, Loaded{assign->epoch}, now_);
      cluster_.receive(send.worker, Ready{assign->epoch, {1 << 17}, {.pages = kCachePages}}, now_);
    }
    cluster_.take_commands();
    LS_CHECK(cluster_.view().ready_replicas == workers);
  }

  // The first half of a prompt is shared with other requests, and the second half is its own.
  std::vector<Request> make_requests(int prompt_tokens) {
    std::vector<Request> requests(workers_.size() * kRequestsPerWorker);
    for (Request& request : requests) {
      const size_t system_prompts = 1 + requests.size() / kConversationsPerSystemPrompt;
      request.prompt.assign(prompt_tokens / 2, static_cast<TokenId>(random_() % system_prompts));
      request.prompt.resize(prompt_tokens, static_cast<TokenId>(random_() >> 1));
      request.max_tokens = kOutputTokens;
    }
    return requests;
  }

  void submit(std::vector<Request> requests) {
    for (Request& request : requests) {
      LS_CHECK(cluster_.submit(std::move(request)).has_value());
      for (const Outgoing& send : cluster_.take_commands().sends) {
        workers_.at(send.worker).requests.push_back(std::get<Submit>(send.message).request.id);
      }
    }
  }

  struct Event {
    Instant time;
    WorkerId worker = 0;  // none for a tick
    WorkerMessage message;
  };

  // What happens until every request has its output: reports, heartbeats and ticks.
  std::vector<Event> make_events() {
    std::vector<Event> events;
    for (int step = 1; step <= kOutputTokens; ++step) {
      now_ += kStep;
      for (auto& [id, worker] : workers_) {
        ++worker.steps;
        if (!worker.requests.empty()) events.emplace_back(now_, id, report(worker, step));
        if (now_ % kHeartbeatInterval != 0ms) continue;
        events.emplace_back(now_, id, Heartbeat{worker.epoch, worker.steps});
      }
      if (now_ % kTick == 0ms) events.emplace_back(now_);
    }
    for (auto& [id, worker] : workers_) worker.requests.clear();
    return events;
  }

  void play(std::vector<Event>& events) {
    for (auto& [time, worker, message] : events) {
      worker ? cluster_.receive(worker, std::move(message), time) : cluster_.tick(time);
      benchmark::DoNotOptimize(cluster_.take_commands());
    }
    LS_CHECK(cluster_.live_requests() == 0);
  }

 private:
  struct Worker {
    Epoch epoch = kNoEpoch;
    int64_t steps = 0;
    std::vector<RequestId> requests;
  };

  static Report report(const Worker& worker, int step) {
    Report message{worker.epoch, {.stats = {.pages = kCachePages, .steps = worker.steps}}};
    for (const RequestId id : worker.requests) {
      RequestUpdate& update = message.report.updates.emplace_back(RequestUpdate{id, {}, {{step}}});
      if (step == kOutputTokens) update.finish = Finish::kLength;
    }
    return message;
  }

  Cluster cluster_;
  Instant now_{};
  std::map<WorkerId, Worker> workers_;
  std::mt19937 random_;
};

void simulated_request(benchmark::State& state) {
  const int workers = static_cast<int>(state.range(0));
  SimulatedCluster cluster(workers);
  std::vector<SimulatedCluster::Event> events;
  for ([[maybe_unused]] auto round : state) {
    state.PauseTiming();
    events.clear();
    std::vector<Request> requests = cluster.make_requests(static_cast<int>(state.range(1)));
    state.ResumeTiming();
    cluster.submit(std::move(requests));
    state.PauseTiming();
    events = cluster.make_events();
    state.ResumeTiming();
    cluster.play(events);
  }
  using Counter = benchmark::Counter;
  state.counters["cpu_per_request"] =
      Counter(workers * kRequestsPerWorker, Counter::kIsIterationInvariantRate | Counter::kInvert);
}

BENCHMARK(simulated_request)
    ->ArgNames({"workers", "prompt"})
    ->ArgsProduct({{8, 1024}, {1024, 16'384}})
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace lockstep

BENCHMARK_MAIN();
