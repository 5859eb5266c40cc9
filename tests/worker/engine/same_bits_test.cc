#include "tests/kernels/devices/devices.h"
#include "tests/worker/engine/small_model.h"

namespace lockstep {
namespace {

class SameBits : public OnEachDevice {
 protected:
  // Its output crosses the position where attention segments lengthen.
  const Request request_ = small_request(1, 1010, 40);

  std::vector<ScoredToken> alone(const Request& request) const {
    auto output = serve(small_options(), backend(), {{request}}).answers.at(request.id).output;
    EXPECT_EQ(std::ssize(output), request.max_tokens);
    return output;
  }
};

TEST_P(SameBits, TheSeedAndThePromptBothMatter) {
  Request reseeded = request_;
  ++reseeded.sampling.seed;
  Request edited = request_;
  edited.prompt[3] ^= 1;
  const auto expected = alone(request_);
  EXPECT_NE(alone(reseeded), expected);
  EXPECT_NE(alone(edited), expected);
}

TEST_P(SameBits, AtAnyChunkSize) {
  const auto expected = alone(request_);
  for (const int chunk : {1, 3, 33, 100, 1536}) {
    EngineOptions options = small_options();
    options.max_num_batched_tokens = chunk;
    EXPECT_EQ(serve(options, backend(), {{request_}}).answers.at(1).output, expected) << chunk;
  }
}

TEST_P(SameBits, AmongOthersAndAfterPreemption) {
  std::vector<Request> requests = crowd(40, 60);
  requests.insert(requests.begin() + 20, request_);
  const Served roomy = serve(small_options(), backend(), {requests});
  EXPECT_EQ(roomy.stats.preemptions, 0);
  EXPECT_EQ(roomy.answers.at(1).output, alone(request_));

  EngineOptions options = small_options();
  options.max_model_len = 1100;
  options.kv_cache_memory_bytes = 400'000 * size_of(backend().traits().activations);
  const Served tight = serve(options, backend(), {requests});
  EXPECT_GT(tight.stats.preemptions, 0);
  EXPECT_EQ(tight.stats.pages_in_use, 0);
  for (const auto& [id, answer] : roomy.answers)
    EXPECT_EQ(tight.answers.at(id).output, answer.output);
}

TEST_P(SameBits, WithAWarmCache) {
  Request again = request_;
  again.id = 2;
  const Served served = serve(small_options(), backend(), {{request_}, {again}});
  EXPECT_EQ(served.answers.at(2).cached_tokens, 1008);
  EXPECT_EQ(served.answers.at(2).output, served.answers.at(1).output);
}

TEST_P(SameBits, WhenTheOutputIsScoredAsAPrompt) {
  const auto output = alone(request_);
  Request scoring = request_;
  for (const ScoredToken& token : output) scoring.prompt.push_back(token.id);
  scoring.max_tokens = 0;
  scoring.score_prompt = true;
  const auto scores = serve(small_options(), backend(), {{scoring}}).answers.at(1).prompt;
  ASSERT_EQ(scores.size(), scoring.prompt.size() - 1);
  EXPECT_EQ(std::vector(scores.end() - std::ssize(output), scores.end()), output);
}

LS_ON_EACH_DEVICE(SameBits);

}  // namespace
}  // namespace lockstep
