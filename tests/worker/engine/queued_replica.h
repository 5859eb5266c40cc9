#pragma once

#include <future>
#include <list>

#include "tests/support/results.h"
#include "tests/worker/engine/local_replica.h"
#include "tests/worker/engine/queued_device.h"
#include "worker/engine/leader.h"
#include "worker/engine/open_device.h"
#include "worker/engine/rank_links.h"

// A whole replica on QueuedBackend: every rank replays graphs, with two steps in flight.

namespace lockstep {

// One thread uses a mesh, so the device's exchanges and the host's messages each have their own.
struct QueuedRank {
  QueuedRank(const ModelSpec& spec, const EngineOptions& options, const ModelPart& part)
      : model(must(load_model(spec, *dummy_weights(*cpu), options, *cpu, part))),
        links(model, *cpu, part.parallelism.ranks() > 1 ? must(open_mesh()) : nullptr) {}

  void start(std::span<const std::string> link_addresses, std::span<const std::string> addresses) {
    must(links.connect(link_addresses));
    must(messages->connect(model.slice.replica_rank, addresses));
    const Communicators host = links.communicators();
    shard = must(
        ModelShard::start(model, device,
                          {queued(host.replica), queued(host.attention),
                           queued(host.expert_sharers), host.transport, host.inner_transport}));
    shard->report_to(metrics);
  }

  Communicator& queued(Communicator& host) {
    return communicators.try_emplace(&host, device, host).first->second;
  }

  std::unique_ptr<Backend> cpu = must(open_device("cpu", 1));
  LoadedModel model;
  RankLinks links;
  std::unique_ptr<Mesh> messages = must(open_mesh());
  QueuedBackend device{*cpu};
  std::map<Communicator*, QueuedCommunicator> communicators;
  WorkerMetrics metrics;
  std::unique_ptr<ModelShard> shard;
  std::atomic<int64_t> progress = 0;
};

class QueuedReplica {
 public:
  // `cheap_tokens` is as in SchedulerOptions, in place of the model's.
  QueuedReplica(const ModelSpec& spec, const EngineOptions& options, Parallelism layout,
                std::optional<int> cheap_tokens = std::nullopt) {
    std::vector<std::string> link_addresses;
    std::vector<std::string> addresses;
    for (int index = 0; index < layout.ranks(); ++index) {
      QueuedRank& rank = ranks.emplace_back(spec, options, ModelPart{layout, index});
      if (const Mesh* mesh = rank.links.mesh()) link_addresses.push_back(mesh->address());
      addresses.push_back(rank.messages->address());
    }
    std::vector<std::future<void>> starts;
    for (QueuedRank& rank : ranks) {
      starts.push_back(
          std::async(std::launch::async, [&] { rank.start(link_addresses, addresses); }));
    }
    for (auto& start : starts) start.get();

    QueuedRank& first = ranks.front();
    SchedulerOptions group = first.shard->scheduler_options();
    group.cheap_tokens = cheap_tokens.value_or(group.cheap_tokens);
    leader.emplace(std::vector(layout.attention_groups(), group), first.shard->runner(),
                   first.messages.get(), first.progress);
  }

  ~QueuedReplica() { stop(); }

  void run() {
    for (QueuedRank& rank : ranks) {
      threads_.emplace_back([this, &rank, listener = audience.listener()] {
        const Slice& slice = rank.model.slice;
        StepRunner& runner = rank.shard->runner();
        rank.shard->on_expert_loads(listener.on_expert_loads);
        const Status ended = slice.replica_rank == 0
                                 ? leader->run(listener.on_report)
                                 : follow(runner, *rank.messages,
                                          slice.parallelism.attention_groups(), rank.progress);
        if (!ended) listener.on_failure(ended.error());
      });
    }
  }

  void stop() {
    leader->stop();
    for (QueuedRank& rank : ranks) {
      rank.messages->abort();
      rank.links.abort();
    }
    threads_.clear();
  }

  Audience audience;
  std::list<QueuedRank> ranks;
  std::optional<Leader> leader;

 private:
  std::vector<std::jthread> threads_;
};

}  // namespace lockstep
