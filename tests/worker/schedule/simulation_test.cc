#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <limits>
#include <random>
#include <tuple>
#include <vector>

#include "tests/worker/schedule/harness.h"

namespace lockstep {
namespace {

constexpr int kVocab = 40;

// Clients that share prefixes, continue conversations, replay, score and leave, all from one seed.
class World {
 public:
  World(const SchedulerOptions& options, uint64_t seed)
      : options_(options), random_(seed), harness_(options) {}

  // Cancels `cancel_percent` of the requests, each at a random moment before its end.
  void run(int requests, int depth, int cancel_percent, bool fails_over = false) {
    for (int id = 0; id < requests || !doomed_.empty();) {
      const int backlog = harness_.stats().waiting;
      if (id < requests && chance(backlog < 4 ? 30 : 1)) {
        harness_.submit(make_request(id));
        if (chance(cancel_percent)) doomed_.push_back(id);
        ++id;
      }
      if (!doomed_.empty() && chance(12)) cancel(doomed_[below(std::ssize(doomed_))]);
      if (fails_over && chance(1)) harness_.fail_over();
      // An engine of depth 2 may also find the step in flight done before it plans another.
      harness_.turn(chance(10) ? 1 : depth);
      // A doomed request that finished in time passes its fate on, so the share is met.
      for (RequestId& doomed : doomed_) doomed = stand_in(doomed);
    }
    harness_.drain(depth);
  }

  const Harness& harness() const { return harness_; }

 private:
  int below(int64_t limit) { return static_cast<int>(random_() % limit); }
  bool speculates() const { return options_.speculation != Speculation::kOff; }
  bool chance(int percent) { return below(100) < percent; }

  void cancel(RequestId id) {
    harness_.cancel(id);
    doomed_.erase(std::find(doomed_.begin(), doomed_.end(), id));
  }

  RequestId stand_in(RequestId doomed) const {
    const std::vector<RequestId> live = harness_.live();
    if (std::binary_search(live.begin(), live.end(), doomed)) return doomed;
    for (const RequestId id : live) {
      if (std::find(doomed_.begin(), doomed_.end(), id) == doomed_.end()) return id;
    }
    return doomed;
  }

  std::vector<TokenId> make_prompt() {
    std::vector<TokenId> prompt;
    if (!transcripts_.empty() && chance(65)) prompt = transcripts_[below(std::ssize(transcripts_))];
    const size_t reused = prompt.size();
    const int limit = options_.max_model_len;
    prompt.resize(chance(3) ? limit : 1 + below(chance(50) ? limit : (limit + 2) / 3));
    // Runs of one token make pages that are equal in all but what precedes them.
    const int kinds = chance(30) ? 1 : kVocab;
    for (size_t i = reused; i < prompt.size(); ++i) prompt[i] = below(kinds);
    if (chance(15)) prompt[below(std::ssize(prompt))] = below(kVocab);
    return prompt;
  }

  // Drafts are then always right, mostly right, or wrong.
  void add_habits_and_rules(Request& request) {
    request.sampling.temperature = std::array{0.0f, 0.05f, 0.2f, 0.2f, 0.5f, 1.0f}[below(6)];
    if (request.max_tokens > 0 && chance(50)) request.max_tokens = 20 + below(60);
    if (chance(30)) request.rules.presence_penalty = 1;
    if (chance(25)) request.rules.min_tokens = below(30);
    if (chance(25)) request.grammar = "fake";
  }

  Request make_request(RequestId id) {
    Request request{.id = id, .prompt = make_prompt(), .sampling = {.seed = random_() % 3}};
    if (std::ssize(request.prompt) < options_.max_model_len && chance(92)) {
      request.max_tokens = chance(10) ? std::numeric_limits<int>::max() : 1 + below(40);
    }
    if (chance(40)) request.stop_ids = {below(kVocab), below(kVocab)};
    if (chance(70)) request.logprobs = below(3);
    request.score_prompt = request.logprobs && chance(25);

    if (speculates() || (options_.states && chance(30))) add_habits_and_rules(request);

    std::vector<TokenId> output;
    for (const ScoredToken& token : answer_alone(request, options_).output) {
      output.push_back(token.id);
    }
    if (!output.empty() && chance(15)) {
      request.output.assign(output.begin(), output.begin() + below(std::ssize(output)));
    }
    if (transcripts_.size() == 6) transcripts_.erase(transcripts_.begin());
    std::vector<TokenId>& transcript = transcripts_.emplace_back(request.prompt);
    transcript.insert(transcript.end(), output.begin(), output.end());
    return request;
  }

  SchedulerOptions options_;
  std::mt19937_64 random_;
  Harness harness_;
  std::vector<std::vector<TokenId>> transcripts_;
  std::vector<RequestId> doomed_;
};

SchedulerOptions random_options(const std::vector<int>& windows, uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto pick = [&](std::vector<int> values) { return values[random() % values.size()]; };
  SchedulerOptions options{.vocab_size = kVocab,
                           .max_model_len = pick({17, 64, 97, 130}),
                           .max_sequences = pick({1, 3, 8, 8}),
                           .max_tokens = pick({1, 2, 7, 16, 33, 256}),
                           .prefix_caching = random() % 5 != 0};
  for (const int window : windows) {
    const int least = pages_to_serve(window, options.max_model_len, options.max_tokens);
    options.groups.push_back({window, least + pick({0, 0, 1, 4, 8, 40})});
  }
  return options;
}

using Layout = std::tuple<std::vector<int>, int>;  // each group's window, and the depth

class Simulation : public testing::TestWithParam<Layout> {};

TEST_P(Simulation, EveryRequestGetsTheAnswerThatItWouldAlone) {
  const auto& [windows, depth] = GetParam();
  int64_t preemptions = 0;
  int64_t hits = 0;
  for (uint64_t seed = 0; seed < 30; ++seed) {
    World world(random_options(windows, seed), seed);
    ASSERT_NO_THROW(world.run(30, depth, 15)) << "seed " << seed;
    const EngineStats stats = world.harness().stats();
    ASSERT_EQ(stats.pages_in_use, 0) << "seed " << seed;
    preemptions += stats.preemptions;
    hits += stats.prefix_hit_tokens;
  }
  EXPECT_GT(preemptions, 0);
  EXPECT_GT(hits, 0);
}

const std::vector<int> kWindows[] = {{0}, {24}, {0, 32}, {17, 50}, {1, 0, 40}};

INSTANTIATE_TEST_SUITE_P(Groups, Simulation,
                         testing::Combine(testing::ValuesIn(kWindows), testing::Values(1, 2)));

class SpeculativeSimulation : public testing::TestWithParam<std::tuple<Speculation, int>> {};

TEST_P(SpeculativeSimulation, EveryRequestGetsTheAnswerThatItWouldAloneWithoutDrafts) {
  const auto& [speculation, depth] = GetParam();
  int64_t preemptions = 0;
  int64_t hits = 0;
  int64_t accepted = 0;
  int64_t rejected = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SchedulerOptions options = random_options(kWindows[seed % 5], seed);
    options.speculation = speculation;
    options.max_drafts = speculation == Speculation::kMtp ? 1 : std::array{1, 3, 7, 15}[seed % 4];
    options.cheap_tokens = std::array{4, 64, 1000}[seed % 3];
    World world(options, seed);
    ASSERT_NO_THROW(world.run(30, depth, 15)) << "seed " << seed;
    const EngineStats stats = world.harness().stats();
    ASSERT_EQ(stats.pages_in_use, 0) << "seed " << seed;
    preemptions += stats.preemptions;
    hits += stats.prefix_hit_tokens;
    accepted += stats.accepted_drafts;
    rejected += stats.drafted_tokens - stats.accepted_drafts;
  }
  EXPECT_GT(preemptions, 0);
  EXPECT_GT(hits, 0);
  EXPECT_GT(accepted, 1000);
  EXPECT_GT(rejected, 1000);
}

INSTANTIATE_TEST_SUITE_P(Drafters, SpeculativeSimulation,
                         testing::Combine(testing::Values(Speculation::kNgram, Speculation::kMtp),
                                          testing::Values(1, 2)));

class RecurrentSimulation : public testing::TestWithParam<Layout> {};

// Only pages can run out, so only a model that has them too is ever preempted.
TEST_P(RecurrentSimulation, EveryRequestGetsTheAnswerThatItWouldAlone) {
  const auto& [windows, depth] = GetParam();
  int64_t preemptions = 0;
  int64_t hits = 0;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SchedulerOptions options = random_options(windows, seed);
    const int chunk = std::min(options.max_tokens, std::array{8, 12, 64, 5}[seed % 4]);
    options.states = StateCache{chunk, std::array{1, 2, 3, 6, 40}[seed % 5]};
    World world(options, seed);
    ASSERT_NO_THROW(world.run(30, depth, 15, seed % 3 == 0)) << "seed " << seed;
    const EngineStats stats = world.harness().stats();
    ASSERT_EQ(stats.pages_in_use, 0) << "seed " << seed;
    preemptions += stats.preemptions;
    hits += stats.prefix_hit_tokens;
  }
  EXPECT_EQ(preemptions > 0, !windows.empty());
  EXPECT_GT(hits, 0);
}

const std::vector<int> kWindowsBesideStates[] = {{}, {0, 32}};

INSTANTIATE_TEST_SUITE_P(Groups, RecurrentSimulation,
                         testing::Combine(testing::ValuesIn(kWindowsBesideStates),
                                          testing::Values(1, 2)));

TEST(Load, FiveThousandMixedRequestsOnATinyPoolLeaveNoPageInUse) {
  World world({.vocab_size = kVocab,
               .max_model_len = 96,
               .max_sequences = 8,
               .max_tokens = 24,
               .groups = {{.window = 0, .pages = 10}, {.window = 20, .pages = 8}}},
              1);
  world.run(5000, 2, 30);
  const EngineStats stats = world.harness().stats();
  EXPECT_NEAR(world.harness().finished(), 3500, 100);
  EXPECT_EQ(stats.running + stats.waiting, 0);
  EXPECT_EQ(stats.pages_in_use, 0);
  EXPECT_GT(stats.preemptions, 0);
  EXPECT_GT(stats.prefix_hit_tokens, 0);
}

}  // namespace
}  // namespace lockstep
