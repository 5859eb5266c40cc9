#include "cli/verify/cases.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>

namespace lockstep {
namespace {

using Tokens = std::vector<ScoredToken>;

const Tokens kReference{{7, -1, {{7, -1}, {8, -1.1F}, {9, -3}}}, {4, 0, {{4, 0}, {5, -20}}}};

Comparison compare(const std::function<void(Tokens&)>& change, std::optional<double> tolerance,
                   float temperature = 0) {
  VerifyAnswer answer{kReference, true};
  change(answer.tokens);
  return compare_answers({.name = "case", .temperature = temperature}, {kReference, true}, answer,
                         tolerance);
}

TEST(VerifyComparison, ExactFindsEveryKindOfChange) {
  const std::pair<std::function<void(Tokens&)>, const char*> changes[] = {
      {[](Tokens& t) { t[0].logprob = std::nextafter(-1.F, 0.F); }, "position 0: the logprob"},
      {[](Tokens& t) { t[1].logprob = -0.F; }, "position 1: the logprob"},
      {[](Tokens& t) { t[1].id = 5; }, "position 1: the token is 5, and was 4"},
      {[](Tokens& t) { t[0].top[2].id = 1; }, "alternative 2"},
      {[](Tokens& t) { t[0].top[1].logprob = std::nextafter(-1.1F, 0.F); }, "alternative 1"},
      {[](Tokens& t) { t[0].top.pop_back(); }, "2 alternatives"},
      {[](Tokens& t) { t.pop_back(); }, "1 tokens"},
  };
  for (const auto& [change, words] : changes) {
    EXPECT_THAT(compare(change, std::nullopt).difference, testing::HasSubstr(words));
  }
  EXPECT_EQ(compare([](Tokens&) {}, std::nullopt).difference, "");
}

TEST(VerifyComparison, AToleranceBoundsLogprobs) {
  const auto shift = [](Tokens& t) { t[0].logprob -= 0.125F; };
  EXPECT_EQ(compare(shift, 0.2).difference, "");
  EXPECT_EQ(compare(shift, 0.2).largest_gap, 0.125);
  EXPECT_NE(compare(shift, 0.1).difference, "");
  EXPECT_NE(compare([](Tokens& t) { t[0].logprob = NAN; }, 100).difference, "");
}

TEST(VerifyComparison, WithinAToleranceGreedyMayTurnOnlyAtANearTie) {
  const auto turn_to = [](TokenId id) { return [id](Tokens& t) { t = {{id}, {99, -9}}; }; };
  EXPECT_EQ(compare(turn_to(8), 0.1).difference, "");
  EXPECT_NE(compare(turn_to(9), 0.1).difference, "");
  EXPECT_NE(compare(turn_to(1), 0.1).difference, "");
  EXPECT_EQ(compare(turn_to(9), 0.1, 1).difference, "");
}

TEST(VerifyCases, FitTheContextAndTheVocabulary) {
  for (const int context : {4, 64, kVerifyContext}) {
    for (const VerifyCase& request : verify_cases(11, context)) {
      EXPECT_LT(std::ssize(request.prompt) + request.max_tokens, context);
      EXPECT_THAT(request.prompt, testing::Each(testing::Lt(11)));
    }
  }
}

}  // namespace
}  // namespace lockstep
