#include "cli/verify/cases.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>

#include "cli/verify/layouts.h"
#include "tests/support/results.h"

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
  for (const int context : {4, 64, kVerifyContext, 3000}) {
    std::vector<VerifyCase> cases = verify_cases(11, context);
    for (const VerifyCase& request : repeating_cases(11, context)) cases.push_back(request);
    for (const VerifyCase& request : cases) {
      EXPECT_LT(std::ssize(request.prompt) + request.max_tokens, context);
      EXPECT_THAT(request.prompt, testing::Each(testing::Lt(11)));
    }
  }
}

TEST(VerifyCases, FillAContextThatIsLongerThanUsual) {
  const std::vector<VerifyCase> cases = verify_cases(11, 3000);
  EXPECT_EQ(cases.size(), verify_cases(11, kVerifyContext).size() + 1);
  EXPECT_EQ(std::ssize(cases.back().prompt) + cases.back().max_tokens, 2999);
}

TEST(VerifyLayouts, FollowTheFlagsAsFarAsTheModelAllows) {
  const auto chosen = [](int experts, std::string_view ranks, std::string_view layouts) {
    ModelSpec spec{.vocab_size = 64, .hidden_size = 64, .heads = 4, .kv_heads = 4};
    if (experts > 0) spec.experts = {.routing = {.experts = experts}, .intermediate_size = 64};
    const std::vector<Parallelism> none;
    const auto all = choose_layouts(spec, ranks.empty() ? none : must(parse_ranks(ranks)),
                                    layouts.empty() ? none : must(parse_layouts(layouts)));
    if (!all) return all.error().message;
    std::string text;
    for (const Parallelism each : *all) text += fmt::format("{}x{} ", each.tensor, each.expert);
    return text;
  };
  EXPECT_EQ(chosen(0, "", ""), "1x1 2x1 3x1 4x1 ");
  EXPECT_EQ(chosen(8, "", ""), "1x1 2x1 3x1 4x1 2x2 1x3 2x4 ");
  EXPECT_EQ(chosen(2, "", ""), "1x1 2x1 3x1 4x1 2x2 ");
  EXPECT_EQ(chosen(8, "3,1,3", ""), "3x1 1x1 2x2 1x3 2x1 ");
  EXPECT_EQ(chosen(8, "", "4x2,1x8"), "4x2 1x8 ");
  EXPECT_EQ(chosen(8, "1", "1x1,1x2"), "1x1 1x2 ");
  EXPECT_THAT(chosen(0, "", "2x2"), testing::HasSubstr("no experts"));
  EXPECT_THAT(chosen(8, "", "2x3"), testing::HasSubstr("--layouts 2x3"));
  for (const char* text : {"2", "2x", "x2", "0x1", "2x2x2", "2x2,"})
    EXPECT_FALSE(parse_layouts(text)) << text;
}

}  // namespace
}  // namespace lockstep
