// Drafts change no id and no logprob, in whole replicas.

#include "grammar/shape.h"
#include "tests/kernels/devices/devices.h"
#include "tests/worker/engine/queued_replica.h"
#include "tests/worker/engine/sparse_models.h"

namespace lockstep {
namespace {

// So few tokens that guesses are often right, and often wrong. The first ends a grammar's output.
const auto kFewTokens = std::make_shared<const TokenBytes>(TokenBytes{"", "a", "b", "c", "-", "1"});
constexpr int kVocab = 6;

// With this, a scheduler drafts all that it can guess, whatever the batch.
constexpr int kFreeTokens = 1000;

struct Speculator {
  ModelSpec plain;
  Speculation speculation;
  Parallelism layout;

  ModelSpec spec() const { return must(with_speculation(plain, speculation)); }

  static EngineOptions plain_options() {
    EngineOptions options = small_options();
    options.max_num_seqs = 3;
    return options;
  }

  EngineOptions options() const {
    EngineOptions options = plain_options();
    options.speculation = speculation;
    return options;
  }

  std::string name() const {
    return fmt::format("{} on {} layers, {}x{}", speculation == Speculation::kMtp ? "mtp" : "ngram",
                       plain.latent       ? "latent"
                       : plain.pooled     ? "pooled"
                       : plain.key_blocks ? "block"
                                          : "plain",
                       layout.tensor, layout.expert);
  }
};

ModelSpec with_few_tokens(ModelSpec spec) {
  spec.vocab_size = kVocab;
  return spec;
}

// The models of keys and values have a window, which the answers outgrow.
std::vector<Speculator> speculators() {
  using enum Speculation;
  const ModelSpec latent = with_few_tokens(latent_spec());
  return {{with_few_tokens(small_spec()), kNgram, {1, 1}},
          {with_few_tokens(softmax_experts_spec()), kNgram, {2, 4}},
          {with_few_tokens(key_block_spec()), kNgram, {1, 1}},
          {with_few_tokens(pooled_spec()), kNgram, {1, 2}},
          {latent, kNgram, {2, 1}},
          {latent, kMtp, {1, 1}},
          {latent, kMtp, {2, 4}}};
}

// One after another come steps that only sample, that are all greedy, and that have rules.
std::vector<Request> repetitive_crowd() {
  std::vector<Request> requests;
  for (int i = 0; i < 13; ++i) {
    Request request = small_request(i, 3 + i * 29 % 70, 36 + i);
    for (TokenId& id : request.prompt) id %= kVocab;
    request.sampling.top_k = 2;
    if (i / 3 == 1 || i == 8) request = greedy({request}).front();
    if (i >= 7 && i <= 9) request.rules = {{{2, 1}}, 1.05f, 0.02f, -0.3f};
    if (i >= 9) {
      request.grammar = must(grammar::make(grammar::regex("(aaab|aaac){5,7}-1{3,6}")));
      request.stop_ids = {0};
    }
    requests.push_back(request);
  }
  requests[1].score_prompt = true;
  requests[6].stop_ids = {3};
  requests[6].rules = {.biases = {{3, 100}}, .min_tokens = 21};
  return requests;
}

void expect_as_without_drafts(const Answers& answers, const std::string& device,
                              const Speculator& speculator) {
  LocalReplica replica(device, {}, Speculator::plain_options(), {}, speculator.plain);
  for (const auto& [id, expected] : replica.serve(repetitive_crowd(), kFewTokens)) {
    const Answer& got = answers.at(id);
    EXPECT_FALSE(expected.error) << id;
    EXPECT_TRUE(got == expected) << "request " << id << " agrees for "
                                 << std::ranges::mismatch(got.output, expected.output).in1 -
                                        got.output.begin()
                                 << " of " << expected.output.size() << " tokens";
  }
}

void expect_both_outcomes(const EngineStats& stats) {
  EXPECT_GT(stats.accepted_drafts, 10);
  EXPECT_GT(stats.drafted_tokens, stats.accepted_drafts + 3);
}

class Speculating : public OnEachDevice {};
LS_ON_EACH_DEVICE(Speculating);

// With several attention groups, a predictor that ran before all masks were out would hang here.
TEST_P(Speculating, ChangesNoBit) {
  for (const Speculator& speculator : speculators()) {
    SCOPED_TRACE(speculator.name());
    EngineOptions options = speculator.options();
    options.max_num_seqs = 1;  // where drafts pay on any device
    LocalReplica replica(GetParam(), speculator.layout, options, {}, speculator.spec());
    expect_as_without_drafts(replica.serve(repetitive_crowd(), kFewTokens), GetParam(), speculator);
    expect_both_outcomes(replica.audience.stats());
  }
}

// Noise decides these draws, so a proposal with any other noise would hardly ever be right.
TEST_P(Speculating, AProposalHasTheNoiseOfTheDrawThatChecksIt) {
  const Speculator speculator{latent_spec(), Speculation::kMtp};
  Request request = small_request(1, 20, 60);
  request.sampling = {.seed = 5, .temperature = 100};
  const EngineStats stats =
      serve(speculator.options(), backend(), {{request}}, speculator.spec()).stats;
  EXPECT_GT(stats.accepted_drafts, 24);
}

TEST(QueuedSpeculation, ChangesNoBitWithGraphsAndOverlappingSteps) {
  for (const Speculator& speculator : speculators()) {
    SCOPED_TRACE(speculator.name());
    EngineOptions options = speculator.options();
    options.max_num_batched_tokens = 21;  // fewer than three full runs of drafts
    QueuedReplica replica(speculator.spec(), options, speculator.layout, kFreeTokens);
    const std::vector<Request> requests = repetitive_crowd();
    for (const Request& request : requests) replica.leader->submit(request, kFewTokens);
    replica.run();
    expect_as_without_drafts(replica.audience.await(requests.size()), "cpu", speculator);
    expect_both_outcomes(replica.audience.stats());
  }
}

struct Trace {
  std::map<int, TokenId> proposals;  // by the position of the token that they were drawn after
  int steps = 0;
  int64_t drafts = 0;
};

// A rejected draft's proposal is replaced by the next step's.
Trace trace(ModelShard& shard, const Request& request, int cheap_tokens) {
  SchedulerOptions options = shard.scheduler_options();
  options.cheap_tokens = cheap_tokens;
  Scheduler scheduler(options);
  must(scheduler.submit(request));
  Trace trace;
  for (; const std::optional<StepPlan> plan = scheduler.next(); ++trace.steps) {
    StepShape shape;
    shape.add(*plan);
    shard.runner().launch(*plan, shape);
    const StepResult result = must(shard.runner().finish());
    for (size_t i = 0; i < result.proposals.size(); ++i) {
      trace.proposals[plan->sequences[0].position + plan->draws[i].offset] = result.proposals[i];
    }
    scheduler.commit(plan->id, result);
  }
  trace.drafts = scheduler.stats().drafted_tokens;
  return trace;
}

TEST(QueuedSpeculation, ProposalsDependNeitherOnChunksNorOnDraftsNorOnGraphs) {
  const Speculator speculator{latent_spec(), Speculation::kMtp};
  Request request = small_request(1, 50, 30);
  request.sampling = {.seed = 5, .temperature = 2};
  const auto direct =
      must(SmallEngine::start(speculator.options(), *shared_backend("cpu"), speculator.spec()));
  const Trace expected = trace(*direct->shard, request, 1);
  ASSERT_EQ(std::ssize(expected.proposals), request.max_tokens);
  ASSERT_EQ(expected.drafts, 0);
  for (const int chunk : {1, 7}) {
    EngineOptions options = speculator.options();
    options.max_num_batched_tokens = chunk;
    QueuedReplica replica(speculator.spec(), options, {});
    const Trace got = trace(*replica.ranks.front().shard, request, kFreeTokens);
    EXPECT_EQ(got.proposals, expected.proposals) << chunk;
    EXPECT_EQ(got.drafts > 0, chunk > 1);
  }
}

TEST(QueuedSpeculation, EveryStepAfterThePromptReplaysGraphs) {
  for (const Speculator& speculator : speculators()) {
    if (speculator.layout.ranks() > 1) continue;
    QueuedReplica replica(speculator.spec(), speculator.options(), {});
    QueuedRank& rank = replica.ranks.front();
    const Trace got = trace(*rank.shard, repetitive_crowd().front(), kFreeTokens);
    EXPECT_GT(got.drafts, 10);
    const int graphs = speculator.speculation == Speculation::kMtp ? 2 : 1;
    EXPECT_EQ(rank.device.replays(), graphs * (got.steps - 1)) << speculator.name();
  }
}

}  // namespace
}  // namespace lockstep
