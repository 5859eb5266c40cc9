// What the scheduler makes of logit rules and grammars. The tests supply each step's tokens.

#include <cmath>

#include "tests/support/results.h"
#include "worker/schedule/rule_limits.h"
#include "worker/schedule/scheduler.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kVocab = 2000;
constexpr TokenId kStop = 9;

// Allows the tokens of `script` in turn, and after them kStop if `can_stop`.
class Script final : public TokenFilter {
 public:
  Script(std::vector<TokenId> script, bool whole, bool can_stop)
      : script_(std::move(script)), whole_(whole) {
    if (can_stop) script_.push_back(kStop);
  }

  bool accept(TokenId token) override { return at_ < script_.size() && script_[at_++] == token; }
  bool finished() override { return whole_ && at_ == script_.size(); }
  bool suppose(TokenId) override { return false; }
  void settle(int) override {}
  bool worth_supposing() const override { return false; }

  Status fill(std::span<uint32_t> mask) override {
    if (at_ == script_.size()) return invalid("a dead end");
    std::ranges::fill(mask, 0);
    mask[0] = 1U << script_[at_];
    return {};
  }

 private:
  std::vector<TokenId> script_;
  bool whole_;
  size_t at_ = 0;
};

class RulesTest : public testing::Test {
 protected:
  static Request request_of(RequestId id, LogitRules rules = {}, int length = 2) {
    return {.id = id,
            .prompt = std::vector<TokenId>(length, 1),
            .max_tokens = 8,
            .stop_ids = {kStop},
            .rules = std::move(rules)};
  }

  void submit(Request request, Script script) {
    request.grammar = "some";
    must(scheduler_.submit(std::move(request), std::make_unique<Script>(std::move(script))));
  }

  std::vector<RequestUpdate> commit(const StepPlan& plan, TokenId drawn) {
    return scheduler_.commit(plan.id, {std::vector(plan.draws.size(), ScoredToken{drawn})});
  }

  StepPlan next() { return scheduler_.next().value(); }

  Scheduler scheduler_{{.vocab_size = kVocab,
                        .max_model_len = 128,
                        .max_sequences = 8,
                        .max_tokens = 64,
                        .groups = {{0, 100}}}};
};

TEST_F(RulesTest, RefusesWhatIsUnsafe) {
  std::vector<TokenBias> many;
  for (TokenId id = 0; id <= kMaxBiases; ++id) many.push_back({id, 1});
  const std::pair<LogitRules, const char*> cases[] = {
      {{.biases = many}, "the limit is 1024"},
      {{.biases = {{-1, 1}}}, "got -1"},
      {{.biases = {{kVocab, 1}}}, "got 2000"},
      {{.biases = {{4, 1}, {4, 1}}}, "must ascend"},
      {{.biases = {{4, -INFINITY}}}, "finite"},
      {{.repetition_penalty = 0}, "repetition_penalty"},
      {{.repetition_penalty = NAN}, "repetition_penalty"},
      {{.frequency_penalty = INFINITY}, "frequency_penalty"},
      {{.presence_penalty = NAN}, "presence_penalty"},
      {{.min_tokens = -1}, "min_tokens"},
  };
  for (const auto& [rules, words] : cases) {
    EXPECT_THAT(error_of(scheduler_.submit(request_of(1, rules))), HasSubstr(words));
  }
  Request request = request_of(1, {.min_tokens = INT32_MAX});
  for (const float min_p : {-0.1f, 1.1f, NAN}) {
    request.sampling.min_p = min_p;
    EXPECT_THAT(error_of(scheduler_.submit(request)), HasSubstr("min_p"));
  }
  request.sampling = {};
  request.grammar = "some";
  EXPECT_THAT(error_of(scheduler_.submit(request)), HasSubstr("grammar"));
  request.stop_ids.resize(kMaxHeldStops + 1);
  EXPECT_THAT(error_of(scheduler_.submit(request)), HasSubstr("at most 1024 stop ids"));
}

TEST_F(RulesTest, APlanHasRulesOnlyWhileSomeApply) {
  must(scheduler_.submit(request_of(1)));
  must(scheduler_.submit(request_of(2, {.min_tokens = 2})));
  const StepRules ban{.draw = 1, .biases = {{kStop, -INFINITY}}};
  const StepPlan first = next();
  EXPECT_THAT(first.rules, ElementsAre(ban));
  EXPECT_THAT(first.histories, IsEmpty());
  EXPECT_THAT(next().rules, ElementsAre(ban));
  commit(first, 3);
  EXPECT_THAT(next().rules, IsEmpty());
}

TEST_F(RulesTest, AHistoryIsSentOnceAndAStepHoldsOnlySoMany) {
  must(scheduler_.submit(request_of(100, {}, 120)));
  while (const auto plan = scheduler_.next()) commit(*plan, kStop);
  // These find nearly all of the prompt cached, so the step has room for the tokens of seven.
  for (RequestId id = 0; id < 7; ++id) {
    must(scheduler_.submit(request_of(id, {.presence_penalty = 1}, 120)));
  }
  for (const size_t histories : {4, 3, 0}) {
    const StepPlan plan = next();
    EXPECT_EQ(plan.histories.size(), histories);
    EXPECT_EQ(plan.rules.size(), plan.draws.size());
    commit(plan, 3);
  }
}

TEST_F(RulesTest, MasksFollowTheStepBeforeAndOutrankMinTokens) {
  submit(request_of(1, {.min_tokens = 5}), Script({4}, true, true));
  const StepPlan first = next();
  EXPECT_EQ(scheduler_.masks().at(0), 1U << 4);
  const StepPlan second = next();
  EXPECT_THAT(second.rules, ElementsAre(StepRules{.masked = true}));
  commit(first, 4);
  EXPECT_EQ(scheduler_.masks().at(0), 1U << kStop);
  const StepPlan third = next();
  EXPECT_EQ(commit(second, kStop).at(0).finish, Finish::kStop);
  EXPECT_EQ(std::ssize(scheduler_.masks()), mask_size(kVocab));
  EXPECT_THAT(commit(third, 0), IsEmpty());
}

TEST_F(RulesTest, AGrammarThatAllowsNothingEndsItsRequestWithoutAToken) {
  submit(request_of(1), Script({}, true, false));
  submit(request_of(2), Script({}, false, false));
  submit(request_of(3), Script({5}, true, true));
  submit(request_of(4), Script({4}, true, true));
  const StepPlan plan = next();
  EXPECT_EQ(std::ssize(scheduler_.masks()), 4 * mask_size(kVocab));
  const std::vector<RequestUpdate> updates = commit(plan, 4);
  EXPECT_EQ(updates.at(0), (RequestUpdate{.id = 1, .finish = Finish::kStop}));
  EXPECT_EQ(updates.at(1), (RequestUpdate{.id = 2, .error = invalid("a dead end").value()}));
  EXPECT_TRUE(updates.at(2).error && updates.at(2).output.empty());
  EXPECT_EQ(updates.at(3), (RequestUpdate{.id = 4, .output = {{4}}}));
  EXPECT_EQ(scheduler_.stats().running, 1);
}

}  // namespace
}  // namespace lockstep
