// What only a GPU does in production, on a CPU that imitates one: every rank replays graphs, with
// two steps in flight, while attention groups fall idle and start again.

#include <future>
#include <list>

#include "tests/kernels/devices/devices.h"
#include "tests/support/results.h"
#include "tests/worker/engine/local_replica.h"
#include "tests/worker/engine/queued_device.h"
#include "worker/engine/leader.h"
#include "worker/engine/open_device.h"
#include "worker/engine/rank_links.h"

namespace lockstep {
namespace {

// One thread uses a mesh, so the device's exchanges and the host's messages each have their own.
struct QueuedRank {
  QueuedRank(const ModelSpec& spec, const EngineOptions& options, const ModelPart& part)
      : model(must(load_model(spec, *dummy_weights(*cpu), options, *cpu, part))),
        links(model, *cpu, part.parallelism.ranks() > 1 ? must(open_mesh()) : nullptr) {}

  void start(std::span<const std::string> link_addresses, std::span<const std::string> addresses) {
    must(links.connect(link_addresses));
    must(messages->connect(model.slice.replica_rank, addresses));
    const Communicators host = links.communicators();
    shard = must(ModelShard::start(
        model, device,
        {queued(host.replica), queued(host.attention), queued(host.expert_sharers)}));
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
  std::unique_ptr<ModelShard> shard;
  std::atomic<int64_t> progress = 0;
};

class QueuedReplica {
 public:
  QueuedReplica(const ModelSpec& spec, const EngineOptions& options, Parallelism layout) {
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
    leader.emplace(std::vector(layout.attention_groups(), first.shard->scheduler_options()),
                   first.shard->runner(), first.messages.get(), first.progress);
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

TEST(Graphs, AllRanksReplayTogetherAndPaddingChangesNeitherBitsNorLoads) {
  const ModelSpec spec = grouped_experts_spec();
  EngineOptions options = small_options();
  options.max_num_seqs = 4;
  options.max_num_batched_tokens = 40;
  // They end at different steps, and one group's draws are greedy while another's are not.
  std::vector<Request> requests = crowd(7, 3);
  requests.push_back(greedy({small_request(1, 5, 24)}).front());
  requests.push_back(small_request(2, 1, 16));
  const Answers expected = serve(options, *shared_backend("cpu"), {requests}, spec).answers;
  const int64_t choices = tokens_to_compute(requests) * spec.experts->routing.chosen *
                          std::ranges::count_if(spec.layers, &LayerSpec::routed);

  std::list<QueuedReplica> replicas;  // kept, so that they wait out their idle pulses together
  for (const Parallelism layout : {Parallelism{1, 1}, {1, 3}, {2, 4}, {4, 2}}) {
    QueuedReplica& replica = replicas.emplace_back(spec, options, layout);
    for (const Request& request : requests) replica.leader->submit(request);
    replica.run();
    EXPECT_EQ(replica.audience.await(requests.size()), expected)
        << "T = " << layout.tensor << ", E = " << layout.expert;
  }

  const auto loads = replicas.front().audience.await_loads(choices);
  int64_t counted = 0;
  for (const auto& [layer, experts] : loads) {
    for (const auto& [expert, tokens] : experts) counted += tokens;
  }
  EXPECT_EQ(counted, choices);
  for (QueuedReplica& replica : replicas) {
    EXPECT_EQ(replica.audience.await_loads(choices), loads);
    replica.stop();
    const int replays = replica.ranks.front().device.replays();
    EXPECT_GT(replays, 10);
    for (const QueuedRank& rank : replica.ranks) EXPECT_EQ(rank.device.replays(), replays);
  }
}

}  // namespace
}  // namespace lockstep
