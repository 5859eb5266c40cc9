#include "tests/sim/scenario.h"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep::sim {
namespace {

using namespace std::chrono_literals;

Scenario basic_scenario() {
  Scenario scenario{.storm = 20s, .between_faults = 2s, .between_requests = 200ms};
  ClusterOptions& cluster = scenario.cluster;
  cluster.build = "build";
  cluster.engine.max_num_seqs = 4;
  cluster.engine.max_num_batched_tokens = 32;
  cluster.heartbeat_timeout = 2s;
  cluster.step_timeout = 4s;
  cluster.load_timeout = 8s;
  cluster.connect_timeout = 4s;
  // Longer than any run: where all workers are alike, no request may fail for want of one.
  cluster.failover_timeout = 1h;
  return scenario;
}

// Each family can form its part of the replicas by itself.
void add_workers(Scenario& scenario, Timeline& dice) {
  ClusterOptions& cluster = scenario.cluster;
  const int ranks = cluster.parallelism.ranks();
  const bool two_families = dice.chance(30);
  const bool two_contexts = dice.chance(15);
  const int of_second = two_families ? dice.between(1, cluster.replicas) : 0;
  for (const int family : {0, 1}) {
    if (family == 1 && !two_families) break;
    const int replicas = family == 1 ? of_second : cluster.replicas - of_second;
    const int workers = replicas * ranks + dice.between(0, ranks + 1);
    const int per_host = dice.between(1, 4);
    for (int i = 0; i < workers; ++i) {
      const int context = two_contexts && dice.chance(25) ? kLongestContext / 2 : kLongestContext;
      scenario.workers.push_back({fmt::format("h{}-{}", family, i / per_host), family, context});
    }
  }
  if (two_families || two_contexts) cluster.failover_timeout = dice.between(3s, 15s);
}

}  // namespace

const char* name_of(Fault fault) {
  constexpr const char* kNames[] = {"crash",
                                    "stop",
                                    "hang",
                                    "device failure",
                                    "link failure",
                                    "delay",
                                    "partition",
                                    "stream reset",
                                    "drain",
                                    "failed load",
                                    "slow load",
                                    "other build",
                                    "coordinator crash",
                                    "coordinator stop",
                                    "coordinator drain",
                                    "cancel",
                                    "poison"};
  static_assert(std::size(kNames) == static_cast<size_t>(Fault::kCount));
  return kNames[static_cast<int>(fault)];
}

int Scenario::replicas() const {
  if (cluster.replicas != kAutoReplicas) return cluster.replicas;
  int64_t replicas = 0;
  for (const int family : {0, 1}) {
    replicas +=
        std::ranges::count(workers, family, &Hardware::family) / cluster.parallelism.ranks();
  }
  return static_cast<int>(replicas);
}

SchedulerOptions Scenario::scheduler(int context) const {
  SchedulerOptions options{.vocab_size = kVocabulary,
                           .max_model_len = context,
                           .max_sequences = cluster.engine.max_num_seqs,
                           .max_tokens = *cluster.engine.max_num_batched_tokens,
                           .prefix_caching = cluster.engine.enable_prefix_caching};
  for (const int window : windows) {
    const int pages = pages_to_serve(window, context, options.max_tokens) + spare_pages;
    options.groups.push_back({window, pages});
  }
  return options;
}

ModelSpec Scenario::model() const {
  ModelSpec spec{.vocab_size = 1024,
                 .hidden_size = 512,
                 .intermediate_size = 1024,
                 .heads = 8,
                 .kv_heads = 4,
                 .head_dim = 64,
                 .max_positions = kLongestContext,
                 .layers = std::vector<LayerSpec>(2)};
  if (!routed) return spec;
  spec.layers[kRoutedLayer].routed = true;
  spec.experts = {.routing = {.experts = kExperts, .chosen = 1}, .intermediate_size = 64};
  return spec;
}

Scenario random_scenario(uint64_t seed) {
  Timeline dice(~seed);
  Scenario scenario = basic_scenario();
  ClusterOptions& cluster = scenario.cluster;
  constexpr Parallelism kWithExperts[] = {{1, 1}, {2, 1}, {2, 2}, {4, 2}, {1, 2}, {1, 3}, {2, 4}};
  scenario.routed = dice.chance(35);
  cluster.parallelism = scenario.routed ? kWithExperts[dice.below(std::size(kWithExperts))]
                                        : Parallelism{dice.between(1, 4)};
  cluster.replicas = dice.between(1, 4);
  cluster.max_queued = dice.between(2, 30);
  cluster.engine.max_num_seqs = dice.between(1, 5);
  cluster.engine.max_num_batched_tokens = dice.between(8, 64);
  cluster.engine.enable_prefix_caching = dice.chance(85);
  cluster.engine.numerics = dice.chance(85) ? Numerics::kExact : Numerics::kFast;
  add_workers(scenario, dice);
  if (dice.chance(25)) scenario.windows.push_back(24);
  scenario.spare_pages = dice.between(0, 20);
  scenario.steps_in_flight = dice.between(1, 2);
  scenario.between_faults = dice.between(300ms, 3s);
  scenario.between_requests = dice.between(60ms, 400ms);
  if (dice.chance(8)) scenario.faults = {Fault::kPoison};
  while (scenario.faults.empty()) {
    for (int fault = 0; fault < static_cast<int>(Fault::kCount); ++fault) {
      if (dice.chance(35)) scenario.faults.push_back(static_cast<Fault>(fault));
    }
  }
  if (dice.chance(25)) cluster.replicas = kAutoReplicas;
  if (dice.chance(50)) scenario.drain_delay = dice.between(0ms, 5s);
  scenario.hosts_announce = dice.chance(15);
  return scenario;
}

Scenario large_scenario(int workers, int ranks, int replicas) {
  Scenario scenario = basic_scenario();
  scenario.cluster.parallelism.tensor = ranks;
  scenario.cluster.replicas = replicas;
  for (int i = 0; i < workers; ++i) scenario.workers.push_back({fmt::format("h{}", i / 8)});
  for (int index = 0; index < static_cast<int>(Fault::kCount); ++index) {
    const auto fault = static_cast<Fault>(index);
    if (fault < Fault::kCoordinatorCrash || fault > Fault::kCoordinatorDrain) {
      scenario.faults.push_back(fault);
    }
  }
  scenario.storm = 12s;
  scenario.between_faults = 50ms;
  scenario.between_requests = 2ms;
  return scenario;
}

void Stage::count(std::string_view what, int64_t times) {
  auto found = tally.find(what);
  if (found == tally.end()) found = tally.emplace(what, 0).first;
  found->second += times;
}

void Stage::trace(std::string_view text) const {
  if (tracing) fmt::print("{:7} ms  {}\n", timeline.now().count(), text);
}

}  // namespace lockstep::sim
