// Whole models on the simulated GPU, so that the kernels get the views, scratch and recorded
// arguments that the engine gives them.

#include <algorithm>

#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/plan/cards.h"
#include "tests/kernels/simulated/gpu/simulated_backend.h"
#include "tests/support/results.h"
#include "tests/worker/engine/small_model.h"
#include "tests/worker/engine/sparse_models.h"

namespace lockstep {
namespace {

class SimulatedSparseModel : public testing::TestWithParam<ModelSpec (*)()> {
 protected:
  SimulatedSparseModel() {
    spec_.max_positions = 128;
    options_.max_num_seqs = 4;
    options_.max_num_batched_tokens = 64;
    options_.kv_cache_memory_bytes = 2 << 20;
  }

  Served served(Backend& backend, const std::vector<Request>& requests) const {
    return serve(options_, backend, {requests},
                 must(with_speculation(spec_, options_.speculation)));
  }

  ModelSpec spec_ = GetParam()();
  EngineOptions options_;
  const std::unique_ptr<Backend> gpu_ = open_simulated_backend(kH100);
  // Twice as long as the selection.
  Request request_ = small_request(1, spec_.latent ? 48 : 100, 6);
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

TEST_P(SimulatedSparseModel, ScoresAPromptAsTheCpuDoes) {
  request_.score_prompt = true;
  const std::unique_ptr<Backend> cpu = open_cpu_backend();
  const Answer got = served(*gpu_, {request_}).answers.at(1);
  const Answer sparse = served(*cpu, {request_}).answers.at(1);
  spec_ = selecting_everything(spec_);
  const Answer dense = served(*cpu, {request_}).answers.at(1);
  // The measure is what ignoring the indexer would cost.
  EXPECT_LT(median_difference(got, sparse), median_difference(dense, sparse) / 8);
}

TEST_P(SimulatedSparseModel, GivesTheSameBitsInChunksAmongOthersAndWithDrafts) {
  const Answer alone = served(*gpu_, {request_}).answers.at(1);
  ASSERT_EQ(std::ssize(alone.output), request_.max_tokens);
  options_.max_num_batched_tokens = 19;
  options_.speculation = spec_.predictor ? Speculation::kMtp : Speculation::kOff;
  const Served together = served(*gpu_, {small_request(2, 5, 9), request_, small_request(3, 1, 7)});
  EXPECT_EQ(together.answers.at(1).output, alone.output);
  EXPECT_EQ(together.stats.drafted_tokens > 0, spec_.predictor.has_value());
}

INSTANTIATE_TEST_SUITE_P(Kinds, SimulatedSparseModel,
                         testing::Values(latent_spec, key_block_spec, pooled_spec));

}  // namespace
}  // namespace lockstep
