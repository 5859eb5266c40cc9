#include "worker/schedule/scheduler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/range.h"
#include "tests/support/results.h"
#include "tests/worker/schedule/harness.h"
#include "worker/schedule/page_pool.h"
#include "worker/schedule/prefix_match.h"

// The harness compares every update with the request's answer alone, so these cases assert only
// what is particular to them.

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

SchedulerOptions options_with(std::vector<CacheGroup> groups, int max_tokens = 128) {
  return {.vocab_size = 1000,
          .max_model_len = 128,
          .max_sequences = 4,
          .max_tokens = max_tokens,
          .groups = std::move(groups)};
}

// Its prompt counts up from `first`.
Request request_of(RequestId id, int length, int max_tokens, TokenId first = 0) {
  Request request{.id = id, .prompt = std::vector<TokenId>(length), .max_tokens = max_tokens};
  std::iota(request.prompt.begin(), request.prompt.end(), first);
  request.logprobs = 0;
  return request;
}

std::vector<size_t> chunks(const std::optional<StepPlan>& plan) {
  std::vector<size_t> sizes;
  for (const StepSequence& sequence : plan.value().sequences) {
    sizes.push_back(sequence.tokens.size());
  }
  return sizes;
}

TEST(Submit, NamesWhatIsWrong) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::vector<TokenId> full(128);
  const std::pair<Request, const char*> cases[] = {
      {{}, "the prompt is empty"},
      {{.id = 7, .prompt = {1}}, "7 is already in use"},
      {{.prompt = {1, 1000}}, "prompt[1] must be a token id from 0 to 999; got 1000"},
      {{.prompt = {-1}}, "prompt[0] must be a token id from 0 to 999; got -1"},
      {{.prompt = {1}, .output = {-2}, .max_tokens = 5}, "output[0] must be a token id"},
      {{.prompt = {1}, .stop_ids = {1000}}, "stop_ids[0] must be a token id"},
      {{.prompt = std::vector<TokenId>(129)}, "has 129 tokens; the limit is 128"},
      {{.prompt = full, .max_tokens = 1}, "no room for output; the limit is 128"},
      {{.prompt = {1}, .max_tokens = -1}, "max_tokens must be 0 or more; got -1"},
      {{.prompt = {1}, .sampling = {.temperature = -0.5}}, "0 or more; got -0.5"},
      {{.prompt = {1}, .sampling = {.temperature = kNan}}, "temperature must be a finite"},
      {{.prompt = {1}, .sampling = {.temperature = kInfinity}}, "temperature must be a finite"},
      {{.prompt = {1}, .sampling = {.top_k = -1}}, "top_k must be 0 or more; got -1"},
      {{.prompt = {1}, .sampling = {.top_p = 0}}, "top_p must be above 0 and at most 1; got 0"},
      {{.prompt = {1}, .sampling = {.top_p = 1.5}}, "at most 1; got 1.5"},
      {{.prompt = {1}, .sampling = {.top_p = kNan}}, "at most 1; got nan"},
      {{.prompt = {1}, .logprobs = 21}, "logprobs must be from 0 to 20; got 21"},
      {{.prompt = {1}, .logprobs = -1}, "logprobs must be from 0 to 20; got -1"},
      {{.prompt = {1}, .score_prompt = true}, "score_prompt needs logprobs"},
      {{.prompt = {1}, .output = {2}}, "complete: it has 1 tokens; the limit is 0"},
      {{.prompt = {1}, .output = {2, 3}, .max_tokens = 2}, "it has 2 tokens; the limit is 2"},
      {{.prompt = {1}, .output = full, .max_tokens = 500}, "it has 128 tokens; the limit is 127"},
      {{.prompt = {1}, .output = {2}, .max_tokens = 5, .stop_ids = {2}}, "is the stop id 2"},
  };
  Scheduler scheduler(options_with({{0, 8}}));
  must(scheduler.submit(request_of(7, 3, 1)));
  for (const auto& [request, message] : cases) {
    const Status status = scheduler.submit(request);
    ASSERT_THAT(error_of(status), testing::HasSubstr(message));
    EXPECT_EQ(status.error().code, ErrorCode::kInvalid);
  }
  EXPECT_EQ(scheduler.stats().waiting, 1);
}

TEST(Batching, DecodesComeFirstAndPromptsShareTheRestByAge) {
  Harness harness(options_with({{0, 32}}, 8));
  harness.submit(request_of(1, 3, 10));
  harness.submit(request_of(2, 14, 10));
  harness.submit(request_of(3, 20, 10));
  EXPECT_THAT(chunks(harness.launch()), ElementsAre(3, 5));
  EXPECT_THAT(chunks(harness.launch()), ElementsAre(1, 7));
  harness.retire();
  EXPECT_THAT(chunks(harness.launch()), ElementsAre(1, 2, 5));
  harness.drain(2);
}

TEST(Batching, TheSecondStepInFlightIsFedByTheFirst) {
  Harness harness(options_with({{0, 8}}));
  Request scored = request_of(1, 4, 2);
  scored.score_prompt = true;
  harness.submit(scored);
  harness.submit(request_of(2, 4, 1));
  EXPECT_EQ(harness.launch()->draws.size(), 5);
  const StepPlan second = harness.launch().value();
  ASSERT_EQ(second.sequences.size(), 1);
  EXPECT_THAT(second.sequences[0].tokens, ElementsAre(fed_token(3)));
  harness.retire();
  EXPECT_FALSE(harness.launch());
  harness.drain(2);
}

TEST(Batching, ATokenDrawnAfterAStopIsDiscarded) {
  const SchedulerOptions options = options_with({{0, 8}});
  Request request = request_of(1, 4, 10);
  request.stop_ids = {999, answer_alone(request, options).output[0].id};
  Harness harness(options);
  harness.submit(request);
  ASSERT_TRUE(harness.launch() && harness.launch());
  EXPECT_EQ(harness.retire().at(0).finish, Finish::kStop);
  EXPECT_EQ(harness.stats().pages_in_use, 1);
  EXPECT_THAT(harness.retire(), IsEmpty());
  EXPECT_EQ(harness.stats().pages_in_use, 0);
}

TEST(Lengths, TheModelsLimitEndsTheOutputAndAFullPromptIsScored) {
  Harness harness(options_with({{0, 8}}));
  harness.submit(request_of(1, 127, 50));
  harness.launch();
  const RequestUpdate cut = harness.retire().at(0);
  EXPECT_EQ(cut.output.size(), 1);
  EXPECT_EQ(cut.finish, Finish::kLength);

  Request full = request_of(2, 128, 0);
  full.score_prompt = true;
  harness.submit(full);
  harness.launch();
  const RequestUpdate scores = harness.retire().at(0);
  EXPECT_EQ(scores.prompt.size(), 127);
  EXPECT_THAT(scores.output, IsEmpty());
  EXPECT_EQ(scores.finish, Finish::kLength);
}

TEST(Cancel, PagesStayPinnedUntilTheStepRetiresAndTheIdIsFreeAtOnce) {
  Harness harness(options_with({{0, 8}}));
  harness.submit(request_of(1, 40, 10));
  harness.launch();
  harness.cancel(1);
  harness.cancel(99);
  EXPECT_EQ(harness.stats().pages_in_use, 3);
  harness.submit(request_of(1, 5, 3, 500));
  EXPECT_THAT(harness.retire(), IsEmpty());
  EXPECT_EQ(harness.stats().pages_in_use, 0);
  harness.drain(2);
  EXPECT_EQ(harness.finished(), 1);
}

TEST(Memory, PagesToServeIsTheMostThatAStepTouches) {
  for (const int window : {0, 1, 2, 16, 17, 18, 40, 500}) {
    for (const int tokens : {1, 2, 16, 17, 300}) {
      int most = 0;
      for (int position = 0; position < 200; ++position) {
        const int end = ceil_div(std::min(position + tokens, 200), kPageTokens);
        most = std::max(most, end - first_visible(position, window) / kPageTokens);
      }
      EXPECT_EQ(pages_to_serve(window, 200, tokens), most) << window << " " << tokens;
    }
  }
  constexpr int kHuge = std::numeric_limits<int>::max();
  EXPECT_EQ(pages_to_serve(kHuge, kHuge, kHuge), 1 << 27);
}

TEST(Memory, APromptThatCannotFitWaitsAndIsNotOvertaken) {
  Harness harness(options_with({{0, 8}}, 16));
  harness.submit(request_of(1, 40, 20));
  harness.submit(request_of(2, 80, 20, 200));
  harness.submit(request_of(3, 1, 1));
  while (harness.finished() == 0) {
    ASSERT_EQ(harness.stats().waiting, harness.stats().running == 0 ? 3 : 2);
    harness.turn(1);
  }
  harness.drain(1);
  EXPECT_EQ(harness.stats().preemptions, 0);
}

TEST(Memory, TheYoungestIsPreemptedAndResumesFirstFromWhatIsStillCached) {
  Harness harness(options_with({{0, 8}}));
  harness.submit(request_of(1, 30, 45));
  harness.submit(request_of(2, 30, 45, 200));
  harness.submit(request_of(3, 70, 1, 400));
  while (harness.stats().preemptions == 0) ASSERT_TRUE(harness.turn(1));
  while (harness.finished() == 0) harness.turn(1);
  EXPECT_THAT(harness.live(), ElementsAre(2, 3));
  EXPECT_EQ(harness.launch()->sequences.at(0).position, 48);
  harness.drain(1);
  EXPECT_EQ(harness.stats().preemptions, 1);
  EXPECT_EQ(harness.stats().prefix_hit_tokens, 0);
}

TEST(Memory, NobodyStartsWhileAnOlderSequenceWaitsForPages) {
  Harness harness(options_with({{2, 6}}, 64));
  harness.submit(request_of(1, 127, 1));
  harness.submit(request_of(2, 1, 1));
  EXPECT_THAT(chunks(harness.launch()), ElementsAre(64));
  EXPECT_FALSE(harness.launch());
  harness.drain(2);
  EXPECT_EQ(harness.stats().preemptions, 0);
}

TEST(Memory, AWindowKeepsOnlyThePagesThatItSees) {
  Harness harness(options_with({{20, 64}}, 4));
  harness.submit(request_of(1, 60, 68));
  while (harness.turn(2)) ASSERT_LE(harness.stats().pages_in_use, 3);
}

TEST(PrefixCache, HitsWholePagesButNeverTheLastTokenOrAScoredOne) {
  Harness harness(options_with({{0, 32}}));
  EXPECT_EQ(harness.serve(request_of(1, 48, 1)), 0);
  EXPECT_EQ(harness.serve(request_of(2, 48, 1)), 32);
  EXPECT_EQ(harness.serve(request_of(3, 49, 1)), 48);
  EXPECT_EQ(harness.serve(request_of(4, 32, 1, 16)), 0);
  Request scored = request_of(5, 48, 1);
  scored.score_prompt = true;
  EXPECT_EQ(harness.serve(scored), 0);
  EXPECT_EQ(harness.stats().prefix_queried_tokens, 48 + 48 + 49 + 32 + 48);
  EXPECT_EQ(harness.stats().prefix_hit_tokens, 32 + 48);
}

TEST(PrefixCache, HoldsGeneratedTokens) {
  const SchedulerOptions options = options_with({{0, 32}});
  Harness harness(options);
  Request request = request_of(1, 5, 30);
  harness.submit(request);
  harness.drain(2);
  for (const ScoredToken& token : answer_alone(request, options).output) {
    request.prompt.push_back(token.id);
  }
  EXPECT_EQ(harness.serve(request), 32);
}

TEST(PrefixCache, APageIsMatchableOnlyOnceItsStepIsCommitted) {
  Harness harness(options_with({{0, 32}}));
  harness.submit(request_of(1, 40, 1));
  harness.launch();
  harness.submit(request_of(2, 40, 1));
  EXPECT_EQ(harness.launch()->sequences.at(0).position, 0);
  harness.retire();
  harness.submit(request_of(3, 40, 1));
  EXPECT_EQ(harness.launch()->sequences.at(0).position, 32);
  harness.drain(2);
}

TEST(PrefixCache, AWindowedGroupResumesWithoutItsEvictedPages) {
  Harness harness(options_with({{0, 32}, {17, 4}}, 16));
  harness.serve(request_of(1, 100, 1));
  EXPECT_EQ(harness.serve(request_of(2, 100, 1)), 96);
  EXPECT_EQ(harness.serve(request_of(3, 70, 1)), 64);
  EXPECT_EQ(harness.serve(request_of(4, 40, 1)), 0);
}

// Each has many more tokens pass through the windowed pools than they hold.
class SmallWindows : public testing::Test {
 protected:
  static SchedulerOptions options() {
    SchedulerOptions options = options_with({{0, 256}, {24, 40}, {8, 20}}, 16);
    options.max_model_len = 512;
    return options;
  }

  void serve_another() {
    ++others_;
    EXPECT_EQ(harness_.serve(request_of(100 + others_, 400, 1, 500 + others_)), 0);
  }

  Harness harness_{options()};
  int others_ = 0;
};

TEST_F(SmallWindows, AConversationResumesAfterItsPromptOrItsOutput) {
  Request request = request_of(1, 100, 40);
  harness_.serve(request);
  serve_another();
  EXPECT_EQ(harness_.serve(request_of(2, 110, 1)), 96);
  serve_another();
  for (const ScoredToken& token : answer_alone(request, options()).output) {
    request.prompt.push_back(token.id);
  }
  EXPECT_EQ(harness_.serve(request), 128);
}

TEST_F(SmallWindows, PromptsResumeWhereTwoEarlierOnesParted) {
  for (const auto& [id, cached] : {std::pair{1, 0}, {2, 0}, {3, 64}, {4, 64}}) {
    Request request = request_of(id, 150, 1);
    request.prompt[70] = 900 + id;
    EXPECT_EQ(harness_.serve(request), cached) << id;
    serve_another();
  }
}

TEST(PrefixCache, TheMatchIsTheLongestThatEveryGroupCanResume) {
  constexpr int kPages = 6;
  std::vector<PageKey> keys;
  for (uint64_t page = 0; page < kPages; ++page) keys.push_back({page, 0});
  for (const auto& [first, second] : {std::pair{0, 18}, {17, 40}, {33, 1}}) {
    // Every way for two pools to hold some of the pages.
    for (int held = 0; held < 1 << (2 * kPages); ++held) {
      PagePool pools[] = {PagePool({first, kPages}), PagePool({second, kPages})};
      for (int bit = 0; bit < 2 * kPages; ++bit) {
        PagePool& pool = pools[bit / kPages];
        if (held >> bit & 1) pool.publish(pool.allocate(), keys[bit % kPages]);
      }
      const auto resumes = [&](const PagePool& pool, int length) {
        const int from = first_visible(length * kPageTokens, pool.window()) / kPageTokens;
        return std::all_of(keys.begin() + from, keys.begin() + length,
                           [&](PageKey key) { return pool.find(key).has_value(); });
      };
      int longest = kPages;
      while (!resumes(pools[0], longest) || !resumes(pools[1], longest)) --longest;
      ASSERT_EQ(match_prefix(pools, keys).size(), longest) << first << " " << held;
    }
  }
}

TEST(PagePool, TakesPagesWithoutAKeyFirstAndThenTheLeastRecentlyUsed) {
  PagePool pool({.pages = 4});
  for (PageId page = 0; page < 4; ++page) ASSERT_EQ(pool.allocate(), page);
  for (PageId page = 0; page < 3; ++page) {
    pool.publish(page, {.low = 0, .high = static_cast<uint64_t>(page)});
    pool.release(page);
  }
  pool.hold(0);
  pool.release(0);
  pool.publish(3, {0, 2});
  pool.release(3);
  EXPECT_EQ(pool.find({0, 2}), 3);
  for (const PageId page : {2, 1, 0, 3}) EXPECT_EQ(pool.allocate(), page);
  EXPECT_EQ(pool.idle(), 0);
  EXPECT_FALSE(pool.find({0, 2}));
}

TEST(PagePool, FavouredPagesGoLastUnlessTheyCrowdOutTheRest) {
  PagePool pool({.pages = 8});
  for (uint64_t page = 0; page < 8; ++page) {
    pool.publish(pool.allocate(), {page, 0});
    if (page < 7) pool.favour({page, 0});
  }
  for (PageId page = 0; page < 8; ++page) pool.release(page);
  for (const PageId page : {0, 7, 1, 2}) EXPECT_EQ(pool.allocate(), page);
}

}  // namespace
}  // namespace lockstep
