// What only a GPU does in production, on a CPU that imitates one: every rank replays graphs, with
// two steps in flight, while attention groups fall idle and start again.

#include "tests/kernels/devices/devices.h"
#include "tests/worker/engine/queued_replica.h"

namespace lockstep {
namespace {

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
