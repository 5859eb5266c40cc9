// Logit rules, grammars and cache salts, in whole replicas.

#include <set>

#include "grammar/shape.h"
#include "tests/kernels/devices/devices.h"
#include "tests/worker/engine/queued_replica.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

constexpr TokenId kEnd = 0;

// kEnd has no bytes. The others have one or two, and none has a '!'.
const std::shared_ptr<const TokenBytes> kVocabulary = [] {
  const std::string letters = "abcdefghijklmnopqrst0123456789-";
  TokenBytes tokens{""};
  for (const char first : letters) {
    tokens.push_back({first});
    for (const char second : letters) tokens.push_back({first, second});
  }
  return std::make_shared<const TokenBytes>(std::move(tokens));
}();

std::string text_of(const Answer& answer) {
  std::string text;
  for (const ScoredToken& token : answer.output) text += kVocabulary->at(token.id);
  return text;
}

Request following(const std::string& pattern, Request request) {
  request.grammar = must(grammar::make(grammar::regex(pattern)));
  request.stop_ids = {kEnd};
  return request;
}

constexpr char kCode[] = "[a-c]{20,30}-[0-9]{4,9}";

bool is_code(const std::string& text) {
  const size_t dash = text.find_first_not_of("abc");
  return dash >= 20 && dash <= 30 && text[dash] == '-' && text.size() >= dash + 5 &&
         text.size() <= dash + 10 && text.find_first_not_of("0123456789", dash + 1) == text.npos;
}

// Every rule alone and with others, beside requests that have none.
std::vector<Request> mixed_crowd() {
  std::vector<Request> requests = crowd(12, 42);
  for (size_t i = 0; i < requests.size(); ++i) {
    Request& request = requests[i];
    request.prompt.resize(1 + i);  // they start together, and then outgrow a small cache
    if (i % 3 == 1) request = following(kCode, request);
    if (i % 4 == 3) request = greedy({request}).front();
    if (i % 2 == 1) request.rules = {{{7, 2}, {40, -100}, {900, 3}}, 1.3f, 0.4f, -0.6f};
    if (i % 5 == 2) request.sampling.min_p = 0.2f;
  }
  requests[2].stop_ids = {5};
  requests[2].rules = {.biases = {{5, 100}}, .min_tokens = 9};
  // It has more draws in one step than there are rows of logits.
  requests[7].prompt = small_request(1, 190, 0).prompt;
  requests[7].logprobs = 1;
  requests[7].score_prompt = true;
  return requests;
}

Answers without_cache_hits(Answers answers) {
  for (auto& [id, answer] : answers) answer.cached_tokens = 0;
  return answers;
}

// What each request of mixed_crowd() gets by itself.
const Answers& alone_on(const std::string& device) {
  static std::map<std::string, Answers> known;
  Answers& answers = known[device];
  if (!answers.empty()) return answers;
  LocalReplica replica(device, {}, small_options(), {}, softmax_experts_spec());
  for (const Request& request : mixed_crowd()) answers.merge(replica.serve({request}, kVocabulary));
  return answers;
}

class Rules : public OnEachDevice {
 protected:
  // A vocabulary so small that the logprobs show the whole row.
  Answer serve_tiny(std::vector<TokenId> prompt, int max_tokens, LogitRules rules) const {
    ModelSpec spec = small_spec();
    spec.vocab_size = kMaxLogprobs;
    const Request request{.id = 1,
                          .prompt = std::move(prompt),
                          .max_tokens = max_tokens,
                          .sampling = {.temperature = 0},
                          .logprobs = kMaxLogprobs,
                          .rules = std::move(rules)};
    return LocalReplica(GetParam(), {}, small_options(), {}, spec).serve({request}).at(1);
  }
};
LS_ON_EACH_DEVICE(Rules);

TEST_P(Rules, FrequencyAndPresenceCountEveryOutputTokenAndLogprobsStayRaw) {
  const Answer answer = serve_tiny({3, 3, 3, 4}, 60, {{{6, 1.5f}}, 1, 0.25f, 0.75f});
  ASSERT_EQ(answer.output.size(), 60u);
  std::map<TokenId, int> times;
  int moved = 0;
  for (const ScoredToken& token : answer.output) {
    const auto worth = [&](const Candidate& c) {
      return c.logprob + (c.id == 6 ? 1.5 : 0) - 0.25 * times[c.id] - (times[c.id] > 0 ? 0.75 : 0);
    };
    EXPECT_NEAR(worth({token.id, token.logprob}), worth(std::ranges::max(token.top, {}, worth)),
                1e-5);
    moved += token.id != token.top.front().id;
    ++times[token.id];
  }
  EXPECT_GT(moved, 10);
}

TEST_P(Rules, RepetitionCountsThePromptTooAndFollowsTheBias) {
  LogitRules rules{.repetition_penalty = 100};
  for (TokenId id = 0; id < kMaxLogprobs; ++id) rules.biases.push_back({id, 50});
  std::set<TokenId> seen{0, 5, 19};
  for (const ScoredToken& token : serve_tiny({5, 0, 19, 5}, kMaxLogprobs - 3, rules).output) {
    seen.insert(token.id);
  }
  EXPECT_EQ(std::ssize(seen), kMaxLogprobs);
}

TEST_P(Rules, OutputFollowsTheGrammarAndMinTokens) {
  for (const Request& request : mixed_crowd()) {
    const Answer& answer = alone_on(GetParam()).at(request.id);
    if (!request.grammar.empty()) {
      EXPECT_EQ(answer.finish, Finish::kStop);
      EXPECT_TRUE(is_code(text_of(answer))) << text_of(answer);
    } else if (request.rules.min_tokens > 0) {
      EXPECT_EQ(std::ssize(answer.output), request.rules.min_tokens + 1);
    }
  }
}

TEST_P(Rules, SameBitsInACrowdInAnyLayout) {
  for (const Parallelism layout : {Parallelism{1, 1}, {3, 1}, {2, 4}}) {
    LocalReplica replica(GetParam(), layout, small_options(), {}, softmax_experts_spec());
    EXPECT_EQ(replica.serve(mixed_crowd(), kVocabulary), alone_on(GetParam()))
        << "T = " << layout.tensor << ", E = " << layout.expert;
  }
}

TEST_P(Rules, SameBitsInSmallChunksAndAfterPreemption) {
  EngineOptions options = small_options();
  options.max_num_batched_tokens = 33;
  options.max_model_len = 256;
  options.kv_cache_memory_bytes = 75'000 * size_of(backend().traits().activations);
  LocalReplica replica(GetParam(), {}, options, {}, softmax_experts_spec());
  EXPECT_EQ(replica.serve(mixed_crowd(), kVocabulary), alone_on(GetParam()));
  EXPECT_GT(replica.audience.stats().preemptions, 0);
}

TEST_P(Rules, SameBitsWhenResumedFromAnOutput) {
  LocalReplica replica(GetParam(), {}, small_options(), {}, softmax_experts_spec());
  for (const size_t eighths : {1, 4, 7}) {
    std::vector<Request> requests = mixed_crowd();
    Answers expected = alone_on(GetParam());
    for (Request& request : requests) {
      Answer& rest = expected.at(request.id);
      const size_t given = rest.output.size() * eighths / 8;
      for (size_t i = 0; i < given; ++i) request.output.push_back(rest.output[i].id);
      rest.output.erase(rest.output.begin(), rest.output.begin() + std::ssize(request.output));
      rest.prompt.clear();
    }
    EXPECT_EQ(without_cache_hits(replica.serve(requests, kVocabulary)), expected) << eighths;
  }
}

TEST_P(Rules, AGrammarComesBeforeWhatWouldLeaveNothingAllowed) {
  std::vector<Request> requests;
  for (RequestId id = 0; id < 4; ++id) {
    requests.push_back(following("ab{1,4}", small_request(id, 5, 30)));
  }
  requests[0].rules = {.biases = {{kEnd, 100}}};
  requests[1].rules = {.biases = {{kEnd, 100}}, .min_tokens = 25};
  requests[2].rules = {.biases = {{kEnd, -100}}};
  requests[3].stop_ids.clear();
  const Answers answers = LocalReplica(GetParam(), {2}).serve(requests, kVocabulary);
  for (const auto& [id, answer] : answers) {
    EXPECT_EQ(answer.finish, Finish::kStop) << id;
    ASSERT_FALSE(answer.output.empty());
    EXPECT_EQ(answer.output.back().id == kEnd, id != 3) << id;
    EXPECT_THAT(text_of(answer), testing::MatchesRegex(id == 0 ? "ab{1,2}" : "abbbb")) << id;
  }
}

TEST_P(Rules, AGrammarThatCannotBeFollowedFailsItsRequestAlone) {
  std::vector<Request> requests = crowd(4, 12);
  requests[0].grammar = "not a grammar";
  requests[1] = following("ab!", requests[1]);
  requests[2] = following("ab", requests[2]);
  requests[2].output = {900};
  LocalReplica replica(GetParam(), {2});
  const Answers answers = replica.serve(requests, kVocabulary);
  for (const RequestId id : {100, 101, 102}) EXPECT_TRUE(answers.at(id).error) << id;
  EXPECT_EQ(text_of(answers.at(101)), "ab");
  EXPECT_EQ(answers.at(103), serve(small_options(), backend(), {{requests[3]}}).answers.at(103));
  EXPECT_THAT(replica.serve({requests[1]}).at(101).error.value().message, HasSubstr("vocabulary"));
}

TEST_P(Rules, ACancelledRequestWithAGrammarLeavesNothingBehind) {
  LocalReplica replica(GetParam(), {});
  replica.ranks[0]->submit(following("[a-c]{900}", small_request(1, 5, 1000)), kVocabulary);
  replica.ranks[0]->cancel(1);
  const Answers answers = replica.serve({following(kCode, small_request(2, 5, 50))}, kVocabulary);
  EXPECT_EQ(answers.at(2).finish, Finish::kStop);
  EXPECT_EQ(replica.audience.stats().running + replica.audience.stats().waiting, 0);
}

TEST_P(Rules, SaltsKeepPrefixesApartInEveryAttentionGroup) {
  LocalReplica replica(GetParam(), {1, 2}, small_options(), {}, softmax_experts_spec());
  Request request = small_request(1, 70, 2);
  const auto expected = replica.serve({request}).at(1).output;
  const std::pair<const char*, int> visits[] = {{"a", 0}, {"b", 0}, {"a", 64}, {"", 64}, {"b", 64}};
  for (const auto& [salt, cached] : visits) {
    request.cache_salt = salt;
    const Answer answer = replica.serve({request}).at(1);
    EXPECT_EQ(answer.cached_tokens, cached) << salt;
    EXPECT_EQ(answer.output, expected);
  }
}

TEST(QueuedRules, SameBitsWithGraphsAndTwoStepsInFlight) {
  EngineOptions options = small_options();
  options.max_num_seqs = 4;            // so that seats change hands
  options.max_num_batched_tokens = 5;  // and a graph's draws take two turns
  for (const Parallelism layout : {Parallelism{1, 1}, {2, 4}}) {
    QueuedReplica replica(softmax_experts_spec(), options, layout);
    const std::vector<Request> requests = mixed_crowd();
    for (const Request& request : requests) replica.leader->submit(request, kVocabulary);
    replica.run();
    EXPECT_EQ(replica.audience.await(requests.size()), alone_on("cpu")) << layout.tensor;
    replica.stop();
    const int replays = replica.ranks.front().device.replays();
    EXPECT_GT(replays, 40);
  }
}

}  // namespace
}  // namespace lockstep
