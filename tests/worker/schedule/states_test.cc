#include <gmock/gmock.h>

#include <numeric>

#include "tests/worker/schedule/harness.h"

// Scheduling of recurrent layers. The harness checks the chunk rule, every slot's contents and
// every answer, so these cases assert only what is particular to them.

namespace lockstep {
namespace {

using testing::ElementsAre;
using Shares = std::vector<std::pair<int, int>>;  // each sequence's scanned and stepped tokens

SchedulerOptions with_slots(int slots, int max_tokens = 200) {
  return {.vocab_size = 1000,
          .max_model_len = 200,
          .max_sequences = 4,
          .max_tokens = max_tokens,
          .states = StateCache{.chunk = 12, .slots = slots}};
}

// Its prompt is the first `shared` tokens that all have, and then `own` that no other has.
Request asking(RequestId id, int shared, int own, int max_tokens = 3) {
  Request request{.id = id, .prompt = std::vector<TokenId>(shared), .max_tokens = max_tokens};
  std::iota(request.prompt.begin(), request.prompt.end(), 0);
  request.prompt.resize(shared + own, static_cast<TokenId>(500 + id));
  request.logprobs = 0;
  return request;
}

Shares shares(const std::optional<StepPlan>& plan) {
  Shares sizes;
  for (const StepSequence& sequence : plan.value().sequences) {
    const int scanned = sequence.state.value().scanned;
    sizes.emplace_back(scanned, sequence.tokens.size() - scanned);
  }
  return sizes;
}

Shares step(Harness& harness) {
  const Shares sizes = shares(harness.launch());
  harness.retire();
  return sizes;
}

TEST(States, APromptIsCutAtChunkBordersAndNobodyTakesWhatIsLeft) {
  Harness harness(with_slots(8, 30));
  harness.submit(asking(1, 0, 61));
  harness.submit(asking(2, 0, 2));
  EXPECT_EQ(step(harness), (Shares{{24, 0}}));
  EXPECT_EQ(step(harness), (Shares{{24, 0}}));
  EXPECT_EQ(step(harness), (Shares{{13, 0}, {2, 0}}));
  EXPECT_EQ(step(harness), (Shares{{0, 1}, {0, 1}}));
}

TEST(States, ALastChunkOfOneTokenIsNoDecodeStep) {
  Harness harness(with_slots(8, 12));
  harness.submit(asking(1, 0, 13));
  step(harness);
  for (const bool decodes : {false, true}) {
    StepShape shape;
    shape.add(harness.launch().value());
    EXPECT_EQ(shape, (StepShape{{1}, decodes, decodes}));
  }
}

TEST(States, OneThatCannotHaveAChunkWaitsAndIsNotOvertaken) {
  Harness harness(with_slots(8, 12));
  harness.submit(asking(1, 0, 1, 2));
  harness.submit(asking(2, 0, 20));
  harness.submit(asking(3, 0, 1));
  EXPECT_EQ(step(harness), (Shares{{1, 0}}));
  EXPECT_EQ(step(harness), (Shares{{0, 1}}));
  EXPECT_EQ(step(harness), (Shares{{12, 0}}));
  EXPECT_EQ(step(harness), (Shares{{8, 0}, {1, 0}}));
}

TEST(States, AReplayScansItsPromptAndStepsItsOutput) {
  Harness harness(with_slots(8, 24));
  EXPECT_EQ(harness.serve(asking(1, 100, 0)), 0);
  EXPECT_EQ(harness.serve(asking(2, 49, 0)), 0);
  // Its tokens are those of the snapshots at 48 and 96, which were scanned.
  Request replay = asking(3, 100, 0, 80);
  replay.output.assign(replay.prompt.begin() + 30, replay.prompt.end());
  replay.prompt.resize(30);
  harness.submit(replay);
  EXPECT_EQ(step(harness), (Shares{{24, 0}}));
  EXPECT_EQ(step(harness), (Shares{{6, 18}}));
  EXPECT_EQ(step(harness), (Shares{{0, 24}}));
  harness.drain(2);
}

TEST(States, AReplayResumesFromASnapshotOfItsWholePrompt) {
  Harness harness(with_slots(8));
  harness.serve(asking(1, 25, 0));
  Request replay = asking(2, 24, 0, 9);
  replay.output = {7, 8};
  EXPECT_EQ(harness.serve(replay), 24);
}

TEST(States, ASequenceHasOneSlotAtAnyLengthAndTheRestWait) {
  Harness harness(with_slots(2));
  for (RequestId id = 1; id <= 3; ++id) harness.submit(asking(id, 0, 5, 190));
  for (int i = 0; i < 189; ++i) {
    step(harness);
    const EngineStats stats = harness.stats();
    ASSERT_EQ(std::tuple(stats.running, stats.pages_in_use, stats.pages), std::tuple(2, 2, 2));
  }
  harness.drain(2);
  EXPECT_EQ(harness.finished(), 3);
  EXPECT_EQ(harness.stats().preemptions, 0);
}

TEST(Snapshots, ARepeatAndANextTurnResumeAtThePromptsLastBorder) {
  Harness harness(with_slots(8));
  Request request = asking(1, 48, 0, 30);
  EXPECT_EQ(harness.serve(request), 0);
  request.id = 2;
  EXPECT_EQ(harness.serve(request), 36);

  for (const ScoredToken& token : answer_alone(request, with_slots(8)).output) {
    request.prompt.push_back(token.id);
  }
  request.id = 3;
  EXPECT_EQ(harness.serve(request), 36) << "the output was stepped";
  request.id = 4;
  request.prompt.resize(100, 7);
  EXPECT_EQ(harness.serve(request), 72);
  EXPECT_EQ(harness.stats().prefix_hit_tokens, 36 + 36 + 72);
  EXPECT_EQ(harness.stats().prefix_queried_tokens, 48 + 48 + 78 + 100);
  EXPECT_EQ(harness.stats().pages_in_use, 0);
}

TEST(Snapshots, ASharedStartIsKeptOnceTwoPromptsPartThere) {
  for (const int slots : {2, 3, 50}) {
    Harness harness(with_slots(slots));
    std::vector<int> cached;
    for (RequestId id = 1; id <= 6; ++id) cached.push_back(harness.serve(asking(id, 65, 40)));
    EXPECT_THAT(cached, ElementsAre(0, 0, 60, 60, 60, 60)) << slots;
  }
}

TEST(Snapshots, APromptThatWantsTwoTakesTwoSteps) {
  Harness harness(with_slots(8));
  harness.serve(asking(1, 30, 40));
  Request second = asking(2, 30, 40);
  harness.submit(second);
  EXPECT_EQ(step(harness), (Shares{{48, 0}}));
  EXPECT_EQ(step(harness), (Shares{{22, 0}}));
  EXPECT_EQ(harness.serve(asking(3, 30, 40)), 24);
  second.id = 4;
  EXPECT_EQ(harness.serve(second), 60);
}

TEST(Snapshots, OneIsMadeOnceAndFoundWhenItsStepRetiresEvenIfCancelled) {
  Harness harness(with_slots(8));
  harness.submit(asking(1, 30, 0));
  EXPECT_GE(harness.launch().value().sequences.at(0).state.value().snapshot, 0);
  harness.cancel(1);
  harness.submit(asking(2, 30, 0));
  const StepState second = harness.launch().value().sequences.at(0).state.value();
  EXPECT_EQ(std::tuple(second.source, second.snapshot), std::tuple(-1, -1));
  harness.retire();
  EXPECT_EQ(harness.serve(asking(3, 30, 0)), 24);
}

TEST(Snapshots, TheLeastRecentlyUsedIsEvicted) {
  Harness harness(with_slots(3));
  RequestId id = 10;
  const auto ask = [&](RequestId prompt) {
    Request request = asking(prompt, 0, 20);
    request.id = ++id;
    return harness.serve(request);
  };
  const std::vector<int> cached{ask(1), ask(2), ask(1), ask(3), ask(1), ask(3), ask(2)};
  EXPECT_THAT(cached, ElementsAre(0, 0, 12, 0, 12, 12, 0));
}

TEST(Snapshots, NoneIsUsedAcrossSaltsForScoresOrWithoutPrefixCaching) {
  SchedulerOptions options = with_slots(8);
  Harness harness(options);
  harness.serve(asking(1, 14, 0));
  Request salted = asking(2, 14, 0);
  salted.cache_salt = "tenant";
  EXPECT_EQ(harness.serve(salted), 0);
  salted.id = 3;
  EXPECT_EQ(harness.serve(salted), 12);
  Request scored = asking(4, 14, 0);
  scored.score_prompt = true;
  EXPECT_EQ(harness.serve(scored), 0);

  options.prefix_caching = false;
  Harness uncached(options);
  uncached.serve(asking(1, 14, 0));
  EXPECT_EQ(uncached.serve(asking(2, 14, 0)), 0);
}

TEST(Snapshots, BesidePagesAHitEndsAtABorderOfBoth) {
  SchedulerOptions options = with_slots(8);
  options.groups = {{.pages = 40}};
  Harness harness(options);
  harness.serve(asking(1, 130, 0));
  EXPECT_EQ(harness.serve(asking(2, 130, 0)), 96);
}

}  // namespace
}  // namespace lockstep
