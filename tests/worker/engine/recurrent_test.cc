#include "base/state_slots.h"
#include "tests/kernels/devices/devices.h"
#include "tests/worker/engine/queued_replica.h"
#include "tests/worker/engine/recurrent_model.h"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// Its last chunk is a single token, in either model.
constexpr int kPrompt = 193;

EngineOptions recurrent_options(int step_tokens = 512) {
  EngineOptions options = small_options();
  options.max_num_batched_tokens = step_tokens;
  return options;
}

int chunk_of(const ModelSpec& spec) { return spec.recurrent.value().chunk; }

Request renamed(Request request, RequestId id) {
  request.id = id;
  return request;
}

// As a coordinator sends it on after losing a replica.
Request replay_of(Request request, RequestId id, std::span<const ScoredToken> output) {
  for (const ScoredToken& token : output) request.output.push_back(token.id);
  return renamed(std::move(request), id);
}

// Shares all but the last 70 tokens of its prompt with `request`.
Request branch_of(Request request, RequestId id) {
  std::fill(request.prompt.end() - 70, request.prompt.end(), static_cast<TokenId>(id));
  return renamed(std::move(request), id);
}

class RecurrentModel : public OnEachDevice {
 protected:
  const Request request_ = small_request(1, kPrompt, 20);
  const ModelSpec specs_[2] = {mimo_spec(), siso_spec()};

  Answer alone(const ModelSpec& spec, const Request& request,
               const EngineOptions& options = recurrent_options()) const {
    Answer answer = serve(options, backend(), {{request}}, spec).answers.at(request.id);
    EXPECT_EQ(std::ssize(answer.output) + std::ssize(request.output), request.max_tokens);
    return answer;
  }
};

// Otherwise the cases below would pass with any slot's state.
TEST_P(RecurrentModel, RemembersATokenOfAnEarlierChunk) {
  Request changed = request_;
  changed.prompt[kPrompt - 14] ^= 1;
  for (const ModelSpec& spec : specs_) {
    EXPECT_NE(alone(spec, changed).output, alone(spec, request_).output);
  }
}

TEST_P(RecurrentModel, GivesTheSameBitsAndScoresAtAnyStepBudget) {
  Request request = request_;
  request.score_prompt = true;
  for (const ModelSpec& spec : specs_) {
    const Answer expected = alone(spec, request);
    EXPECT_EQ(std::ssize(expected.prompt), kPrompt - 1);
    for (const int tokens : {chunk_of(spec), 2 * chunk_of(spec) - 1, 150}) {
      EXPECT_EQ(alone(spec, request, recurrent_options(tokens)), expected) << tokens;
    }
  }
}

TEST_P(RecurrentModel, GivesTheSameBitsAmongOthersAndFromSnapshots) {
  std::vector<Request> requests = crowd(6, 10);
  requests.insert(requests.begin() + 3, request_);
  for (const ModelSpec& spec : specs_) {
    const Answers answers =
        serve(recurrent_options(), backend(),
              {requests, {branch_of(request_, 2)}, {renamed(request_, 3), branch_of(request_, 4)}},
              spec)
            .answers;
    EXPECT_EQ(answers.at(1), alone(spec, request_));
    EXPECT_EQ(answers.at(3).cached_tokens, kPrompt - 1);
    EXPECT_EQ(answers.at(3).output, answers.at(1).output);
    EXPECT_EQ(answers.at(4).cached_tokens, (kPrompt - 70) / chunk_of(spec) * chunk_of(spec));
    EXPECT_EQ(answers.at(4).output, alone(spec, branch_of(request_, 4)).output);
  }
}

TEST_P(RecurrentModel, ReplaysFromTheMiddleOfTheOutputWithTheSameBits) {
  const Request request = small_request(1, kPrompt - 1, 90);
  for (const ModelSpec& spec : specs_) {
    const std::vector<ScoredToken> whole = alone(spec, request).output;
    const std::vector<ScoredToken> rest(whole.begin() + 75, whole.end());
    const Request replay = replay_of(request, 2, std::span(whole).first(75));
    for (const int tokens : {chunk_of(spec), 512}) {
      EXPECT_EQ(alone(spec, replay, recurrent_options(tokens)).output, rest) << tokens;
    }
    // The longer prompt leaves a snapshot from which the replay has only to step.
    const Served warm = serve(recurrent_options(), backend(), {{request_}, {replay}}, spec);
    EXPECT_EQ(warm.answers.at(2).cached_tokens, kPrompt - 1);
    EXPECT_EQ(warm.answers.at(2).output, rest);
  }
}

// The ranks' heads differ in number, so in these bytes they could hold different numbers of slots.
TEST_P(RecurrentModel, GivesTheSameBitsOnUnevenRanks) {
  EngineOptions options = recurrent_options();
  options.kv_cache_memory_bytes = 120'000;
  for (const ModelSpec& spec : specs_) {
    const Answer expected = alone(spec, request_);
    LocalReplica replica(GetParam(), {4, 1}, options, {}, spec);
    EXPECT_EQ(replica.serve({request_}).at(1), expected);
    const Answer again = replica.serve({renamed(request_, 2)}).at(2);
    EXPECT_EQ(again.cached_tokens, kPrompt - 1);
    EXPECT_EQ(again.output, expected.output);
    EXPECT_EQ(replica.audience.stats().pages, 3);
  }
}

TEST_P(RecurrentModel, ServesAnyContextFromOneSlot) {
  // Two layers of six heads: S, the last k and x, and the angles, rounded up to 32 floats.
  constexpr int64_t kSlotBytes = 2 * 6 * (32 * 64 + 4 * 64 + 32 + 32) * 4;
  EngineOptions options = recurrent_options();
  options.kv_cache_memory_bytes = kSlotBytes - 1;
  EXPECT_THAT(
      error_of(SmallEngine::start(options, backend(), mimo_spec())),
      AllOf(HasSubstr("state of one sequence needs"), HasSubstr("--kv-cache-memory-bytes")));

  options.kv_cache_memory_bytes = 2 * kSlotBytes - 1;
  for (const int context : {16, 1536}) {
    options.max_model_len = context;
    const EngineInfo info =
        must(SmallEngine::start(options, backend(), mimo_spec()))->shard->info();
    EXPECT_EQ(info.max_model_len, context);
    EXPECT_EQ(info.cache_bytes, kSlotBytes);
  }
  const Served served =
      serve(options, backend(), {{small_request(2, 1530, 10), request_}}, mimo_spec());
  EXPECT_EQ(served.answers.at(2).output.size(), 6u);
  EXPECT_EQ(served.answers.at(1), alone(mimo_spec(), request_));
}

TEST_P(RecurrentModel, RefusesAStepBudgetBelowAChunk) {
  EXPECT_THAT(error_of(SmallEngine::start(recurrent_options(11), backend(), mimo_spec())),
              HasSubstr("--max-num-batched-tokens must be at least the model's chunk_size, 12"));
}

LS_ON_EACH_DEVICE(RecurrentModel);

TEST(StateBudget, StopsAtAFullBatchAndItsSnapshots) {
  EngineOptions options{.max_num_seqs = 8};
  const auto slots = [&](int64_t bytes) {
    return must(divide_states(1000, 1 << 20, options, bytes)).state_slots;
  };
  EXPECT_EQ(slots(20'999), 20);
  EXPECT_EQ(slots(int64_t{1} << 50), 8 + kSnapshotSlots);
  options.enable_prefix_caching = false;
  EXPECT_EQ(slots(20'999), 8);
}

// Three sequences pad a graph of four, and a slot changes hands while a step is in flight.
TEST(RecurrentGraphs, GiveTheBitsOfDirectLaunchesWithTwoStepsInFlight) {
  for (const ModelSpec& spec : {mimo_spec(), siso_spec()}) {
    EngineOptions options = recurrent_options(chunk_of(spec) + 6);
    options.max_num_seqs = 5;
    options.enable_prefix_caching = false;
    std::vector<Request> requests = crowd(7, 8);
    requests.push_back(greedy({small_request(2, 1, 60)}).front());
    requests.push_back(small_request(1, kPrompt, 40));
    Backend& cpu = *shared_backend("cpu");
    Answers expected = serve(recurrent_options(), cpu, {requests}, spec).answers;
    const std::span<const ScoredToken> output = expected.at(1).output;
    requests.push_back(replay_of(requests.back(), 3, output.first(9)));
    expected[3] = {.output = {output.begin() + 9, output.end()}, .finish = Finish::kLength};

    for (const int ranks : {1, 2}) {
      QueuedReplica replica(spec, options, {ranks, 1});
      for (const Request& request : requests) replica.leader->submit(request);
      replica.run();
      EXPECT_EQ(replica.audience.await(requests.size()), expected) << ranks;
      replica.stop();
      // Nothing is scanned once the replay, which starts last, has drawn the first of its 31.
      EXPECT_GE(replica.ranks.front().device.replays(), 30);
    }
  }
}

TEST(RecurrentGraphs, DoNotTakeTheOneTokenThatASnapshotLeavesToScan) {
  QueuedReplica replica(mimo_spec(), recurrent_options(), {1, 1});
  const Request request = small_request(1, kPrompt, 5);
  replica.leader->submit(request);
  replica.run();
  replica.audience.await(1);
  replica.leader->submit(renamed(request, 2));
  const Answers answers = replica.audience.await(2);
  replica.stop();
  EXPECT_EQ(answers.at(2).cached_tokens, kPrompt - 1);
  EXPECT_EQ(answers.at(2).output, answers.at(1).output);
  EXPECT_EQ(replica.ranks.front().device.replays(), 2 * 4);
}

}  // namespace
}  // namespace lockstep
