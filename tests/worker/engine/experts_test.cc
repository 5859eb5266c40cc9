// Replicas of routed models, in every kind of layout.

#include <list>
#include <thread>

#include "tests/kernels/devices/devices.h"
#include "tests/support/results.h"
#include "tests/worker/engine/local_replica.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

constexpr Parallelism kLayouts[] = {{1, 1}, {2, 2}, {1, 3}, {2, 4}, {2, 1}, {4, 2}};

class ExpertReplicas : public OnEachDevice {
 protected:
  Answers alone(const ModelSpec& spec, const std::vector<Request>& requests) const {
    return serve(small_options(), backend(), {requests}, spec).answers;
  }

  void expect_alike_in_every_layout(const ModelSpec& spec) const {
    // The second wave leaves groups with no work, and the third has only greedy draws.
    const std::vector<Request> waves[] = {
        crowd(7, 5),
        {small_request(1, 70, 6)},
        greedy({small_request(2, 9, 4), small_request(3, 20, 8)})};
    std::vector<Answers> expected;
    int64_t tokens = 0;
    for (const auto& wave : waves) {
      expected.push_back(alone(spec, wave));
      tokens += tokens_to_compute(wave);
    }

    std::list<LocalReplica> replicas;  // kept, so that they wait out their idle pulses together
    for (const Parallelism layout : kLayouts) {
      SCOPED_TRACE(fmt::format("T = {}, E = {}", layout.tensor, layout.expert));
      LocalReplica& replica =
          replicas.emplace_back(GetParam(), layout, small_options(), std::vector<int>{}, spec);
      for (size_t i = 0; i < expected.size(); ++i) EXPECT_EQ(replica.serve(waves[i]), expected[i]);
      EXPECT_EQ(replica.audience.stats().pages_in_use, 0);
    }

    const int64_t choices = tokens * spec.experts->routing.chosen;
    const int64_t routed = std::ranges::count_if(spec.layers, &LayerSpec::routed);
    const auto loads = replicas.front().audience.await_loads(choices * routed);
    ASSERT_EQ(std::ssize(loads), routed);
    for (const auto& [layer, experts] : loads) {
      EXPECT_TRUE(spec.layers.at(layer).routed);
      EXPECT_GT(std::ssize(experts), spec.experts->routing.chosen) << "routing is not spread";
      int64_t sum = 0;
      for (const auto& [expert, count] : experts) sum += count;
      EXPECT_EQ(sum, choices) << "layer " << layer;
    }
    for (LocalReplica& replica : replicas) {
      EXPECT_EQ(replica.audience.await_loads(choices * routed), loads);
    }
  }
};

TEST_P(ExpertReplicas, EveryLayoutGivesTheSameBitsAndLoadsWithSoftmax) {
  expect_alike_in_every_layout(softmax_experts_spec());
}

TEST_P(ExpertReplicas, EveryLayoutGivesTheSameBitsAndLoadsWithEveryOption) {
  expect_alike_in_every_layout(grouped_experts_spec());
}

TEST_P(ExpertReplicas, UnevenSharesBatchesAndChunksGiveTheSameBits) {
  const struct {
    Parallelism layout;
    std::vector<int> shares;
    int sequences, tokens;
  } cases[] = {{{1, 1}, {}, 2, 1},
               {{1, 3}, {5, 1, 2}, 1, 7},
               {{2, 4}, {1, 3, 2, 2}, 2, 33},
               {{4, 2}, {1, 2, 4, 1}, 3, 100}};
  const ModelSpec spec = grouped_experts_spec();
  const Answers expected = alone(spec, crowd(5, 3));
  for (const auto& [layout, shares, sequences, tokens] : cases) {
    EngineOptions options = small_options();
    options.max_num_seqs = sequences;
    options.max_num_batched_tokens = tokens;
    EXPECT_EQ(LocalReplica(GetParam(), layout, options, shares, spec).serve(crowd(5, 3)), expected)
        << "T = " << layout.tensor << ", E = " << layout.expert;
  }
}

TEST_P(ExpertReplicas, RanksThatLostAPeerMidStepFormAgain) {
  const ModelSpec spec = grouped_experts_spec();
  const Answers expected = alone(spec, crowd(3, 5));
  for (const Parallelism layout : {Parallelism{2, 4}, Parallelism{4, 2}}) {
    LocalReplica replica(GetParam(), layout, small_options(), {}, spec);
    for (const RequestId id : {1, 2}) replica.ranks[0]->submit(small_request(id, 10, 1500));
    while (replica.ranks[3]->progress() < 7) std::this_thread::yield();
    replica.ranks.pop_back();
    replica.form();
    EXPECT_EQ(replica.serve(crowd(3, 5)), expected);
  }
}

TEST_P(ExpertReplicas, ADenseModelHasNoExpertsToSpread) {
  EXPECT_THAT(error_of(load_model(small_spec(), *dummy_weights(backend()), small_options(),
                                  backend(), {.parallelism = {1, 2}})),
              HasSubstr("--expert-parallel-size"));
}

LS_ON_EACH_DEVICE(ExpertReplicas);

}  // namespace
}  // namespace lockstep
