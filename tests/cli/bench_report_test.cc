#include "cli/bench_report.h"

#include <gmock/gmock.h>

namespace lockstep {
namespace {

TEST(BenchReport, TokensThatArriveTogetherShareTheirWait) {
  const BenchFigures figures = summarize({
      {.sent = 1, .arrivals = {{1.5, 1}, {2, 1}, {2.5, 2}}, .prompt_tokens = 100},
      {.sent = 2, .arrivals = {{3, 1}, {4, 1}}, .prompt_tokens = 100, .cached_tokens = 20},
  });
  EXPECT_EQ(figures.output_tokens, 6);
  EXPECT_EQ(figures.seconds, 3);
  EXPECT_THAT(figures.first_token_ms, testing::FieldsAre(2, 750, 1000));
  EXPECT_THAT(figures.inter_token_ms, testing::FieldsAre(4, 375, 1000));
  EXPECT_THAT(figures.decode_rate, testing::FieldsAre(2, 2, 1));
  EXPECT_THAT(figures.prefill_rate, testing::FieldsAre(2, 140, 80));
}

TEST(BenchReport, OneTokenAnswersHaveNoDecodeFigures) {
  const BenchFigures figures = summarize({{.arrivals = {{1, 1}}, .prompt_tokens = 8}});
  EXPECT_THAT(bench_json({}, figures), testing::HasSubstr(R"("decode_tokens_per_s":null)"));
}

}  // namespace
}  // namespace lockstep
