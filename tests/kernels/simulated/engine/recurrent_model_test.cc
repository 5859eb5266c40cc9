// Whole Mamba-3 models on the simulated GPU, with the engine's views, slots, scratch and graphs.

#include "tests/worker/engine/recurrent_model.h"

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/plan/cards.h"
#include "tests/kernels/simulated/gpu/simulated_backend.h"
#include "tests/worker/engine/small_model.h"

namespace lockstep {
namespace {

class SimulatedMamba : public testing::Test {
 protected:
  SimulatedMamba() {
    options_.max_num_seqs = 4;
    options_.max_num_batched_tokens = 128;
    options_.kv_cache_memory_bytes = 2 << 20;
  }

  EngineOptions options_;
  const std::unique_ptr<Backend> gpu_ = open_simulated_backend(kH100);
  Request request_ = small_request(1, 70, 4);
};

double prompt_distance(const Answer& a, const Answer& b) {
  double sum = 0;
  for (size_t i = 1; i < a.prompt.size(); ++i) {
    sum += std::abs(a.prompt[i].logprob - b.prompt.at(i).logprob);
  }
  return sum;
}

TEST_F(SimulatedMamba, ScoresAPromptAsTheCpuDoes) {
  request_.score_prompt = true;
  const std::unique_ptr<Backend> cpu = open_cpu_backend();
  for (ModelSpec spec : {siso_spec(), mimo_spec()}) {
    const auto answer = [&](Backend& backend) {
      return serve(options_, backend, {{request_}}, spec).answers.at(1);
    };
    const Answer got = answer(*gpu_), expected = answer(*cpu);
    // The measure is what forgetting the state at once would cost.
    spec.recurrent->a_floor = 1e6f;
    EXPECT_LT(prompt_distance(got, expected), prompt_distance(answer(*cpu), expected) / 8);
  }
}

TEST_F(SimulatedMamba, GivesTheSameBitsInChunksAmongOthersAndFromASnapshot) {
  const ModelSpec spec = mimo_spec();
  const Answer alone = serve(options_, *gpu_, {{request_}}, spec).answers.at(1);
  ASSERT_EQ(std::ssize(alone.output), request_.max_tokens);
  options_.max_num_batched_tokens = 31;
  Request again = request_;
  again.id = 4;
  const Served together = serve(
      options_, *gpu_, {{small_request(2, 5, 9), request_, small_request(3, 1, 7)}, {again}}, spec);
  EXPECT_EQ(together.answers.at(1).output, alone.output);
  EXPECT_EQ(together.answers.at(4).output, alone.output);
  EXPECT_EQ(together.answers.at(4).cached_tokens, 60);
}

}  // namespace
}  // namespace lockstep
