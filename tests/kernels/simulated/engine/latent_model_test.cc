// Whole models on the simulated GPU, so that the kernels get the views, scratch and recorded
// arguments that the engine gives them.

#include <algorithm>

#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/plan/cards.h"
#include "tests/kernels/simulated/gpu/simulated_backend.h"
#include "tests/support/results.h"
#include "tests/worker/engine/latent_model.h"
#include "tests/worker/engine/small_model.h"

namespace lockstep {
namespace {

class SimulatedLatentModel : public testing::Test {
 protected:
  SimulatedLatentModel() {
    spec_.max_positions = 128;
    options_.admission = Admission::kExperimental;
    options_.max_num_seqs = 4;
    options_.max_num_batched_tokens = 64;
    options_.kv_cache_memory_bytes = 2 << 20;
  }

  Served served(Backend& backend, const std::vector<Request>& requests) const {
    return serve(options_, backend, {requests},
                 must(with_speculation(spec_, options_.speculation)));
  }

  ModelSpec spec_ = latent_spec();
  EngineOptions options_;
  const std::unique_ptr<Backend> gpu_ = open_simulated_backend(kH100);
  // Twice as long as the selection.
  Request request_ = small_request(1, 48, 6);
};

// Rounding can flip a choice of experts or of positions, which moves a few scores far.
float median_difference(const Answer& a, const Answer& b) {
  std::vector<float> differences;
  for (size_t i = a.prompt.size() / 2; i < a.prompt.size(); ++i) {
    differences.push_back(std::abs(a.prompt[i].logprob - b.prompt.at(i).logprob));
  }
  std::ranges::sort(differences);
  return differences.at(differences.size() / 2);
}

TEST_F(SimulatedLatentModel, ScoresAPromptAsTheCpuDoes) {
  request_.score_prompt = true;
  const std::unique_ptr<Backend> cpu = open_cpu_backend();
  const Answer got = served(*gpu_, {request_}).answers.at(1);
  const Answer sparse = served(*cpu, {request_}).answers.at(1);
  spec_.latent->indexer->selected = spec_.max_positions;
  const Answer dense = served(*cpu, {request_}).answers.at(1);
  // The measure is what ignoring the indexer would cost.
  EXPECT_LT(median_difference(got, sparse), median_difference(dense, sparse) / 8);
}

TEST_F(SimulatedLatentModel, GivesTheSameBitsInChunksAmongOthersAndWithDrafts) {
  const Answer alone = served(*gpu_, {request_}).answers.at(1);
  ASSERT_EQ(std::ssize(alone.output), request_.max_tokens);
  options_.max_num_batched_tokens = 19;
  options_.speculation = Speculation::kMtp;
  const Served together = served(*gpu_, {small_request(2, 5, 9), request_, small_request(3, 1, 7)});
  EXPECT_EQ(together.answers.at(1).output, alone.output);
  EXPECT_GT(together.stats.drafted_tokens, 0);
}

}  // namespace
}  // namespace lockstep
