// The drafters, and which drafts a step takes. simulation_test.cc shows that none changes an
// answer.

#include <gmock/gmock.h>

#include <deque>
#include <numeric>

#include "tests/support/results.h"
#include "tests/worker/schedule/harness.h"
#include "worker/schedule/ngram_drafter.h"
#include "worker/schedule/rule_limits.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Tokens = std::vector<TokenId>;

Tokens counting(TokenId first, int length) {
  Tokens tokens(length);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

Tokens joined(const std::vector<Tokens>& parts) {
  Tokens all;
  for (const Tokens& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

class Ngrams {
 public:
  explicit Ngrams(Tokens prompt) : tokens_(std::move(prompt)) { drafter_.follow(tokens_, 0, {}); }

  // Draws the tokens in one step, and returns the next three guesses.
  Tokens after(const Tokens& drawn) {
    tokens_.insert(tokens_.end(), drawn.begin(), drawn.end());
    drafter_.follow(tokens_, static_cast<int>(drawn.size()), {});
    std::vector<TokenGuess> guesses;
    drafter_.guess(tokens_, 3, guesses);
    Tokens ids;
    for (const TokenGuess& guess : guesses) ids.push_back(guess.token);
    return ids;
  }

 private:
  Tokens tokens_;
  NgramDrafter drafter_;
};

TEST(NgramDrafter, PrefersTheLongestMatchAndThenTheLatest) {
  const Tokens prompt = {1, 2, 3, 4, 10, 11, 12, 3, 4, 20, 21, 22, 4, 30, 31, 32, 4, 40, 41, 42};
  EXPECT_THAT(Ngrams(prompt).after({99}), IsEmpty());
  EXPECT_THAT(Ngrams(prompt).after({4}), ElementsAre(40, 41, 42));
  EXPECT_THAT(Ngrams(prompt).after({1, 2, 3, 4}), ElementsAre(10, 11, 12));
  EXPECT_THAT(Ngrams(prompt).after({12, 3, 4}), ElementsAre(20, 21, 22));
}

TEST(NgramDrafter, FindsItsPlaceAfterAnEditAndContinuesALoop) {
  Ngrams ngrams(counting(0, 50));
  EXPECT_THAT(ngrams.after(counting(0, 10)), ElementsAre(10, 11, 12));
  EXPECT_THAT(ngrams.after({70}), IsEmpty());
  EXPECT_THAT(ngrams.after({20}), ElementsAre(21, 22, 23));
  EXPECT_THAT(ngrams.after({80, 81, 80}), ElementsAre(81, 80, 81));
}

TEST(NgramDrafter, IndexesALongPromptAPartAtATime) {
  constexpr int kLength = 32 * NgramDrafter::kIndexedPerStep - 100;
  Ngrams ngrams(counting(0, kLength));
  EXPECT_THAT(ngrams.after({5, 6}), ElementsAre(7, 8, 9));
  EXPECT_THAT(ngrams.after(counting(kLength - 20, 2)), IsEmpty());
  for (int step = 0; step < 30; ++step) ngrams.after({kLength + step});
  EXPECT_EQ(ngrams.after(counting(kLength - 50, 8)), counting(kLength - 42, 3));
  EXPECT_EQ(ngrams.after(counting(1000, 8)), counting(1008, 3));
}

constexpr int kGpuCheapTokens = 64;

SchedulerOptions options_for(Speculation speculation, int cheap_tokens = kGpuCheapTokens) {
  return {.vocab_size = 10'000,
          .max_model_len = 1024,
          .max_sequences = 256,
          .max_tokens = 2048,
          .groups = {{0, 4000}},
          .speculation = speculation,
          .max_drafts = speculation == Speculation::kMtp ? 1 : 7,
          .cheap_tokens = cheap_tokens};
}

// What became of requests that all write one text.
struct Dictation {
  std::vector<int> drafted;  // by position in the output, how many drafts guessed at it
  int overlapped = 0;        // steps planned with another in flight
  EngineStats stats;

  int drafts(int from, int to) const {
    return std::accumulate(drafted.begin() + from, drafted.begin() + to, 0);
  }
};

// The predictor proposes from `proposed`, which is as long as `output`.
Dictation dictate(const SchedulerOptions& options, const Tokens& prompt, const Tokens& output,
                  int requests = 1, const Tokens& proposed = {}) {
  Scheduler scheduler(options);
  const int length = static_cast<int>(output.size());
  for (int id = 0; id < requests; ++id) {
    must(scheduler.submit({.id = RequestId(id), .prompt = prompt, .max_tokens = length}));
  }
  Dictation dictation{.drafted = std::vector<int>(length)};
  for (std::deque<StepPlan> in_flight;; in_flight.pop_front()) {
    while (in_flight.size() < 2) {
      std::optional<StepPlan> plan = scheduler.next();
      if (!plan) break;
      dictation.overlapped += static_cast<int>(in_flight.size());
      in_flight.push_back(std::move(*plan));
    }
    if (in_flight.empty()) break;
    const StepPlan& plan = in_flight.front();
    StepResult result;
    for (const StepDraw& draw : plan.draws) {
      const StepSequence& sequence = plan.sequences[draw.sequence];
      const size_t at = sequence.position + draw.offset + 1 - prompt.size();
      result.tokens.push_back({output.at(at)});
      result.proposals.push_back(at + 1 < proposed.size() ? proposed[at + 1] : 0);
      if (draw.offset < sequence.drafts) ++dictation.drafted[at];
    }
    scheduler.commit(plan.id, result);
  }
  dictation.stats = scheduler.stats();
  return dictation;
}

// Eight common tokens in no order, so that short matches abound and say little.
Tokens babble(int length) {
  Tokens tokens;
  for (uint32_t state = 1; std::ssize(tokens) < length;) {
    state = state * 1664525 + 1013904223;
    tokens.push_back(5000 + static_cast<TokenId>(state >> 29));
  }
  return tokens;
}

TEST(BackOff, ACopyTakesAFewStepsAndCountsItsDrafts) {
  const Tokens text = counting(0, 400);
  const EngineStats stats = dictate(options_for(Speculation::kNgram), text, text).stats;
  EXPECT_LT(stats.steps, 60);
  EXPECT_EQ(stats.steps + stats.accepted_drafts, 400);
  EXPECT_EQ(stats.drafted_tokens, stats.accepted_drafts);
  EXPECT_GT(stats.draft_runs, 45);
  EXPECT_LT(stats.draft_runs, stats.steps);
}

TEST(BackOff, BadGuessesKeepTwoStepsInFlight) {
  const Dictation run = dictate(options_for(Speculation::kNgram), {1}, babble(800));
  EXPECT_LT(run.stats.draft_runs, 8);
  EXPECT_EQ(run.overlapped, run.stats.steps - run.stats.draft_runs - 1);
}

TEST(BackOff, NgramsResumeWhenACopyBegins) {
  const Tokens text = counting(0, 200);
  const Dictation run =
      dictate(options_for(Speculation::kNgram), text, joined({babble(400), text}));
  EXPECT_LT(run.drafts(100, 400), 30);
  EXPECT_GT(run.drafts(400, 600), 160);
}

TEST(BackOff, APredictorIsDroppedWhileItIsWrongAndTakenUpAgain) {
  const Tokens output = counting(1, 300);
  const Tokens proposed = joined({counting(1, 100), Tokens(100), counting(201, 100)});
  const Dictation run = dictate(options_for(Speculation::kMtp, 3), {1}, output, 1, proposed);
  EXPECT_EQ(run.drafts(0, 100), 50);
  EXPECT_EQ(run.drafts(120, 200), 0);
  EXPECT_EQ(run.drafts(210, 290), 40);
  EXPECT_EQ(run.overlapped, 0);
}

TEST(BackOff, TheDearerATokenTheFewerTheDrafts) {
  Tokens edited = counting(0, 60);
  for (size_t at = 5; at < edited.size(); at += 6) edited[at] += 1000;
  const auto drafts_each = [&](int cheap_tokens, int requests) {
    const SchedulerOptions options = options_for(Speculation::kNgram, cheap_tokens);
    return dictate(options, counting(0, 60), edited, requests).stats.drafted_tokens / requests;
  };
  EXPECT_GT(drafts_each(kGpuCheapTokens, 1), drafts_each(3, 1));
  EXPECT_GT(drafts_each(3, 1), 0);
  EXPECT_EQ(drafts_each(1, 1), 0);
  EXPECT_GT(drafts_each(kGpuCheapTokens, 8), 2 * drafts_each(kGpuCheapTokens, 256));
}

// Its prompt is the fake model's habit, which it then keeps to.
Request habitual(RequestId id, int length, int max_tokens) {
  Request request{.id = id, .prompt = {static_cast<TokenId>(8 * id)}, .max_tokens = max_tokens};
  while (std::ssize(request.prompt) < length) {
    request.prompt.push_back(by_habit(request.prompt.back(), 10'000));
  }
  request.sampling.temperature = 0;
  request.logprobs = 0;
  return request;
}

std::vector<int> drafts_in(const std::optional<StepPlan>& plan) {
  std::vector<int> drafts;
  for (const StepSequence& sequence : plan.value().sequences) drafts.push_back(sequence.drafts);
  return drafts;
}

TEST(Drafts, MayFollowATokenThatIsStillBeingDrawn) {
  Harness harness(options_for(Speculation::kNgram));
  const Request request = habitual(1, 48, 30);
  harness.submit(request);
  harness.launch();
  harness.launch();
  harness.retire();
  const Tokens tokens = harness.launch().value().sequences.at(0).tokens;
  EXPECT_EQ(tokens, joined({{fed_token(0)}, Tokens(&request.prompt[2], &request.prompt[9])}));
  harness.retire();
  EXPECT_FALSE(harness.launch());
  EXPECT_EQ(harness.retire().at(0).output.size(), 8);
}

TEST(Drafts, EndBeforeAStopIdAndWithinTheOutput) {
  Harness harness(options_for(Speculation::kNgram));
  Request stopped = habitual(1, 48, 30);
  stopped.stop_ids = {stopped.prompt[4]};
  harness.submit(stopped);
  harness.submit(habitual(2, 48, 4));
  harness.launch();
  harness.retire();
  EXPECT_THAT(drafts_in(harness.launch()), ElementsAre(3, 2));
  harness.retire();
  EXPECT_EQ(harness.finished(), 2);
}

TEST(Drafts, TakeOnlyTheTokensThatAreLeft) {
  SchedulerOptions options = options_for(Speculation::kNgram, 1000);
  options.max_tokens = 48;
  Harness harness(options);
  harness.submit(habitual(1, 48, 30));
  harness.launch();
  harness.retire();
  harness.submit(habitual(2, 47 + 44, 1));
  EXPECT_THAT(drafts_in(harness.launch()), ElementsAre(0, 0));
  harness.retire();
  EXPECT_THAT(drafts_in(harness.launch()), ElementsAre(3, 0));
  harness.drain(1);
}

TEST(Drafts, TakeOnlyIdlePagesAndReturnThoseOfRejectedTokens) {
  SchedulerOptions options = options_for(Speculation::kNgram);
  options.max_model_len = 96;
  options.groups = {{0, 7}};
  Harness harness(options);
  harness.submit(habitual(1, 44, 40));
  harness.submit(habitual(2, 44, 40));
  harness.launch();
  harness.retire();
  EXPECT_THAT(drafts_in(harness.launch()), ElementsAre(7, 3));
  EXPECT_EQ(harness.stats().preemptions, 0);
  harness.drain(1);

  Scheduler scheduler(options);
  const Request request = habitual(1, 44, 40);
  must(scheduler.submit(request));
  scheduler.commit(scheduler.next()->id, {{{request.prompt[4]}}});
  const StepPlan plan = scheduler.next().value();
  EXPECT_EQ(scheduler.stats().pages_in_use, 4);
  scheduler.commit(plan.id, {std::vector(plan.draws.size(), ScoredToken{999})});
  EXPECT_EQ(scheduler.stats().pages_in_use, 3);
}

TEST(Drafts, OfSequencesWithRulesAreBounded) {
  Harness harness(options_for(Speculation::kNgram, 1000));
  for (RequestId id = 0; id < 11; ++id) {
    Request request = habitual(id, 48, 30);
    if (id < 10) request.rules.frequency_penalty = 1;
    harness.submit(request);
  }
  harness.launch();
  harness.retire();
  EXPECT_THAT(drafts_in(harness.launch()),
              ElementsAre(7, 7, 7, 7, 7, 7, 7, 7, 7, kMaxRuledDrafts - 63, 7));
  harness.drain(1);
}

TEST(Predictor, APageIsSharedOnlyIfTheTokenAfterItIsTheSame) {
  Harness harness(options_for(Speculation::kMtp));
  Request request{.prompt = counting(0, 40), .max_tokens = 1};
  EXPECT_EQ(harness.serve(request), 0);
  request.prompt[33] = 99;
  EXPECT_EQ(harness.serve(request), 32);
  request.prompt[32] = 99;
  EXPECT_EQ(harness.serve(request), 16);

  // Nothing followed this prompt's last page.
  harness.serve({.prompt = counting(100, 32), .max_tokens = 0});
  EXPECT_EQ(harness.serve({.prompt = counting(100, 40), .max_tokens = 1}), 16);
}

}  // namespace
}  // namespace lockstep
