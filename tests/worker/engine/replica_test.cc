// Whole replicas of a dense model.

#include <thread>

#include "tests/kernels/devices/devices.h"
#include "tests/support/results.h"
#include "tests/worker/engine/local_replica.h"
#include "worker/engine/rank_messages.h"

namespace lockstep {
namespace {

class Replicas : public OnEachDevice {
 protected:
  void expect_as_alone(LocalReplica& replica, const std::vector<Request>& requests) const {
    const Answers answers = replica.serve(requests);
    const Served alone = serve(small_options(), backend(), {requests});
    for (const auto& [id, expected] : alone.answers) {
      EXPECT_EQ(answers.at(id).output, expected.output) << replica.ranks.size() << " ranks";
    }
  }
};

// On a GPU the leader also launches each step before it has read the tokens of the one before.
TEST_P(Replicas, AnyNumberOfRanksGivesTheSameBits) {
  for (const int size : {1, 2, 3, 4}) {
    LocalReplica replica(GetParam(), {size});
    expect_as_alone(replica, crowd(6, 10));
    expect_as_alone(replica, greedy(crowd(6, 10)));
  }
}

TEST_P(Replicas, UnevenSharesGiveTheSameBits) {
  LocalReplica replica(GetParam(), {3}, small_options(), {5, 1, 2});
  expect_as_alone(replica, crowd(4, 6));
}

TEST_P(Replicas, FastNumericsAgreeOnlyWithinRounding) {
  Request request = small_request(1, 120, 0);
  request.score_prompt = true;
  const auto exact = serve(small_options(), backend(), {{request}}).answers.at(1).prompt;
  EngineOptions options = small_options();
  options.numerics = Numerics::kFast;
  const auto fast = LocalReplica(GetParam(), {3}, options).serve({request}).at(1).prompt;
  ASSERT_EQ(fast.size(), exact.size());
  EXPECT_NE(fast, exact);
  // Logits here are of order 1, and pass through some twenty roundings of 2^-9 or 2^-24.
  const float tolerance = backend().traits().activations == DType::kBF16 ? 5e-2f : 1e-4f;
  for (size_t i = 0; i < exact.size(); ++i)
    EXPECT_NEAR(fast[i].logprob, exact[i].logprob, tolerance);
}

TEST_P(Replicas, RanksThatLostAPeerMidStepFormAgain) {
  LocalReplica replica(GetParam(), {3});
  replica.ranks[0]->submit(small_request(1, 10, 1500));
  while (replica.ranks[2]->progress() < 5) std::this_thread::yield();
  replica.ranks.pop_back();
  replica.form();
  expect_as_alone(replica, crowd(3, 5));
}

TEST_P(Replicas, IdleRanksShowProgress) {
  LocalReplica replica(GetParam(), {2});
  const int64_t before = replica.ranks[1]->progress();
  while (replica.ranks[1]->progress() == before) std::this_thread::sleep_for(kIdlePulse / 10);
  expect_as_alone(replica, crowd(2, 3));
}

LS_ON_EACH_DEVICE(Replicas);

TEST(RankMessages, APlanSurvivesTheTripAndADamagedOneIsRefused) {
  const StepPlan plan{
      .id = 7,
      .sequences = {{33, {5, fed_token(2)}, {{0, {9, 4, 1}}, {2, {6}}}, 1, 8}, {0, {}, {{}, {}}}},
      .draws = {{0, 1, {.seed = 3, .choice = 1, .top_k = 4}, std::nullopt, 0}, {0, 0, {}, 0}},
      .rules = {{1, {2, 3, 4}, 5, {{6, 7}}, true, {8, 9}}},
      .histories = {{1, 2, {3, 4, 5}}}};
  const StepShape shape{{2, 0, 9}, false, false};
  const std::string bytes = encode(plan, shape);
  EXPECT_EQ(must(decode_order(bytes)).plan, plan);
  EXPECT_EQ(must(decode_order(bytes)).shape, shape);
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_FALSE(decode_order(bytes.substr(0, size)));
  EXPECT_FALSE(decode_order(bytes + "x"));
}

TEST(RankMessages, AResultSurvivesTheTrip) {
  const StepResult result{{{5, -0.25f, {{5, -0.25f}, {9, -3}}}, {7}}, {3, 4}};
  EXPECT_EQ(must(decode_result(encode(result))), result);
  EXPECT_FALSE(decode_result(""));
}

}  // namespace
}  // namespace lockstep
