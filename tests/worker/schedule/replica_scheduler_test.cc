#include "worker/schedule/replica_scheduler.h"

#include <gtest/gtest.h>

#include <array>
#include <map>
#include <numeric>
#include <random>

#include "base/engine_sizes.h"
#include "tests/worker/schedule/fake_device.h"

namespace lockstep {
namespace {

TEST(GroupChoice, FollowsRoomThenCacheThenLoad) {
  const struct {
    const char* what;
    std::vector<GroupOffer> offers;
    int chosen;
  } cases[] = {
      {"a tie goes to the first", {{2, 0, true}, {2, 0, true}}, 0},
      {"the least busy", {{3, 0, true}, {1, 0, true}, {2, 0, true}}, 1},
      {"any cache breaks a tie", {{2, 0, true}, {2, 16, true}}, 1},
      {"a whole prefix earns a lead", {{0, 0, true}, {4, 992, true}}, 1},
      {"but only so much", {{0, 0, true}, {5, 992, true}}, 0},
      {"the lead grows with the load", {{40, 0, true}, {53, 992, true}}, 1},
      {"a short prefix earns none", {{0, 0, true}, {1, 64, true}}, 0},
      {"nor does one that both have", {{0, 960, true}, {1, 992, true}}, 0},
      {"the longest that is allowed",
       {{0, 0, true}, {1, 496, true}, {2, 800, true}, {9, 992, true}},
       2},
      {"room beats a cache", {{3, 0, true}, {4, 992, false}}, 0},
      {"and a light load", {{1, 0, false}, {6, 0, true}}, 1},
      {"where none has room, the cache counts", {{8, 0, false}, {9, 992, false}}, 1},
  };
  for (const auto& [what, offers, chosen] : cases) {
    EXPECT_EQ(choose_group(offers, 1000), chosen) << what;
  }
}

SchedulerOptions with_pages(int pages, Speculation speculation = Speculation::kOff) {
  return {.vocab_size = 40,
          .max_model_len = 96,
          .max_sequences = 4,
          .max_tokens = 24,
          .groups = {{.window = 0, .pages = pages}, {.window = 20, .pages = pages}},
          .speculation = speculation,
          .max_drafts = drafts_of({.speculation = speculation}),
          .cheap_tokens = 64};
}

// A fake device for each group. Every step runs on all, so an idle one forgets its last draws.
class Groups {
 public:
  explicit Groups(const std::vector<SchedulerOptions>& options)
      : scheduler(options), devices_(options.begin(), options.end()) {}

  // As Harness::turn().
  bool turn(size_t depth) {
    if (in_flight_.size() < depth) {
      if (const std::optional<ReplicaStep> step = scheduler.next()) {
        launch(*step);
        return true;
      }
    }
    if (in_flight_.empty()) return false;
    for (const RequestUpdate& update : scheduler.commit(in_flight_.front())) {
      answers[update.id].id = update.id;
      append(answers[update.id], update);
      cached[update.id] = update.cached_tokens;
    }
    in_flight_.pop_front();
    return true;
  }

  void drain() {
    while (turn(2)) {
    }
  }

  ReplicaScheduler scheduler;
  std::map<RequestId, RequestUpdate> answers;
  std::map<RequestId, int> cached;
  std::vector<StepShape> shapes;

 private:
  void launch(const ReplicaStep& step) {
    shapes.push_back(step.shape);
    std::vector<StepResult>& results = in_flight_.emplace_back();
    for (size_t group = 0; group < devices_.size(); ++group) {
      results.push_back(devices_[group].run(step.plans.at(group)));
    }
  }

  std::vector<FakeDevice> devices_;
  std::deque<std::vector<StepResult>> in_flight_;
};

Request request_of(RequestId id, int length, TokenId token, int max_tokens) {
  return {.id = id, .prompt = std::vector(length, token), .max_tokens = max_tokens};
}

TEST(ReplicaScheduler, SpreadsRequestsAndDescribesTheWholeReplica) {
  Groups groups({with_pages(20), with_pages(30), with_pages(20)});
  ASSERT_TRUE(groups.scheduler.submit(request_of(1, 5, 1, 3)));
  ASSERT_TRUE(groups.scheduler.submit(request_of(2, 7, 2, 2)));
  EXPECT_EQ(groups.scheduler.stats().waiting, 2);
  groups.turn(2);
  EXPECT_EQ(
      groups.scheduler.stats(),
      (EngineStats{.running = 2, .pages_in_use = 4, .pages = 140, .prefix_queried_tokens = 12}));
  groups.drain();
  EXPECT_EQ(groups.shapes, (std::vector<StepShape>{
                               {{5, 7, 0}, false, false}, {{1, 1, 0}, true}, {{1, 0, 0}, true}}));
  EXPECT_EQ(groups.scheduler.stats().steps, 3);
}

TEST(ReplicaScheduler, RefusesWhatOneGroupWould) {
  Groups groups({with_pages(20), with_pages(20)});
  ASSERT_TRUE(groups.scheduler.submit(request_of(1, 5, 1, 3)));
  EXPECT_FALSE(groups.scheduler.submit(request_of(1, 5, 1, 3)));
  EXPECT_FALSE(groups.scheduler.submit(request_of(2, 0, 1, 3)));
  EXPECT_FALSE(groups.scheduler.submit(request_of(2, 97, 1, 3)));
  EXPECT_EQ(groups.scheduler.stats().waiting, 1);
}

TEST(ReplicaScheduler, AConversationReturnsToItsGroupEvenIfThatIsBusier) {
  Groups groups({with_pages(20), with_pages(20)});
  ASSERT_TRUE(groups.scheduler.submit(request_of(1, 40, 1, 1)));
  groups.drain();
  ASSERT_TRUE(groups.scheduler.submit(request_of(2, 5, 2, 9)));
  ASSERT_TRUE(groups.scheduler.submit(request_of(3, 50, 1, 1)));
  groups.drain();
  EXPECT_EQ(groups.cached.at(3), 32);
  for (const StepShape& shape : groups.shapes) EXPECT_EQ(shape.tokens[1], 0);
}

TEST(ReplicaScheduler, AGroupWhosePagesAreSpokenForIsPassedOver) {
  Groups groups({with_pages(6), with_pages(40)});
  for (const int id : {1, 2, 3}) ASSERT_TRUE(groups.scheduler.submit(request_of(id, 70, id, 1)));
  groups.drain();
  const auto add = [](int sum, const StepShape& shape) { return sum + shape.tokens[0]; };
  EXPECT_EQ(std::accumulate(groups.shapes.begin(), groups.shapes.end(), 0, add), 70);
}

TEST(ReplicaScheduler, NoGroupStepsWhileOneHasDraftsInFlight) {
  Groups groups(std::vector(2, with_pages(20, Speculation::kNgram)));
  Request habitual = request_of(1, 5, 1, 60);
  habitual.sampling.temperature = 0;
  ASSERT_TRUE(groups.scheduler.submit(habitual));
  ASSERT_TRUE(groups.scheduler.submit(request_of(2, 5, 2, 90)));
  while (groups.shapes.size() < 2 || groups.shapes.back().tokens[0] <= 1)
    ASSERT_TRUE(groups.turn(2));
  EXPECT_TRUE(groups.shapes.back().decoding);
  EXPECT_FALSE(groups.shapes.back().single_tokens);
  groups.turn(2);  // retires the step before
  EXPECT_FALSE(groups.scheduler.next());
  groups.drain();
  for (const StepShape& shape : groups.shapes) EXPECT_GT(shape.tokens[1], 0);
}

TEST(ReplicaScheduler, EveryRequestGetsTheAnswerThatItWouldAlone) {
  int64_t preemptions = 0;
  std::map<Speculation, int64_t> accepted;
  for (uint64_t seed = 0; seed < 90; ++seed) {
    std::mt19937_64 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    std::vector<SchedulerOptions> options(2 + seed % 3);
    const Speculation speculation =
        std::array{Speculation::kOff, Speculation::kNgram, Speculation::kMtp}[seed / 30];
    for (SchedulerOptions& group : options) group = with_pages(6 + below(4), speculation);
    Groups groups(options);
    std::map<RequestId, RequestUpdate> expected;
    for (RequestId id = 0; id < 30; ++id) {
      Request request = request_of(id, 1 + below(50), below(3), 1 + below(45));
      request.sampling.seed = id;
      if (speculation != Speculation::kOff) request.sampling.temperature = 0.2f * (id % 3);
      if (below(3) == 0) request.stop_ids = {below(40)};
      expected[id] = answer_alone(request, options[0]);
      ASSERT_TRUE(groups.scheduler.submit(request));
      for (int turns = below(seed % 2 ? 8 : 60); turns > 0; --turns) groups.turn(below(8) ? 2 : 1);
      if (below(5) > 0) continue;
      const RequestId doomed = id - std::min<RequestId>(id, below(3));
      groups.scheduler.cancel(doomed);
      expected.erase(doomed);
      groups.answers.erase(doomed);
    }
    groups.drain();
    ASSERT_EQ(groups.answers.size(), expected.size()) << "seed " << seed;
    for (const auto& [id, answer] : expected) {
      ASSERT_EQ(groups.answers.at(id).output, answer.output) << "seed " << seed;
      ASSERT_EQ(groups.answers.at(id).finish, answer.finish) << "seed " << seed;
    }
    const EngineStats stats = groups.scheduler.stats();
    ASSERT_EQ(stats.pages_in_use + stats.running + stats.waiting, 0) << "seed " << seed;
    preemptions += stats.preemptions;
    accepted[speculation] += stats.accepted_drafts;
  }
  EXPECT_GT(accepted[Speculation::kNgram], 0);
  EXPECT_GT(accepted[Speculation::kMtp], 0);
  EXPECT_GT(preemptions, 0);
}

}  // namespace
}  // namespace lockstep
