#include "tests/kernels/devices/devices.h"
#include "tests/support/results.h"
#include "tests/worker/engine/latent_model.h"
#include "tests/worker/engine/local_replica.h"

namespace lockstep {
namespace {

EngineOptions latent_options() {
  EngineOptions options = small_options();
  options.admission = Admission::kExperimental;
  return options;
}

// As DeepSeek-V3's smaller kin: no indexer, and queries straight from the hidden state.
ModelSpec dense_latent_spec() {
  ModelSpec spec = latent_spec();
  spec.latent->indexer.reset();
  spec.latent->query_rank = 0;
  for (LayerSpec& layer : spec.layers) layer.indexes = false;
  return spec;
}

class LatentModel : public OnEachDevice {
 protected:
  // Far more than is selected, and across the border of an attention segment.
  const Request request_ = small_request(1, 245, 20);

  std::vector<ScoredToken> output(const ModelSpec& spec, const Request& request,
                                  const EngineOptions& options = latent_options()) const {
    auto tokens = serve(options, backend(), {{request}}, spec).answers.at(request.id).output;
    EXPECT_EQ(std::ssize(tokens), request.max_tokens);
    return tokens;
  }
};

TEST_P(LatentModel, GivesTheSameBitsAtAnyChunkSize) {
  for (const ModelSpec& spec : {latent_spec(), dense_latent_spec()}) {
    const auto expected = output(spec, request_);
    for (const int chunk : {1, 7, 24, 100}) {
      EngineOptions options = latent_options();
      options.max_num_batched_tokens = chunk;
      EXPECT_EQ(output(spec, request_, options), expected) << chunk;
    }
  }
}

TEST_P(LatentModel, GivesTheSameBitsAmongOthersAndFromAWarmCache) {
  std::vector<Request> requests = crowd(8, 10);
  requests.insert(requests.begin() + 4, request_);
  Request again = request_;
  again.id = 2;
  const Served served = serve(latent_options(), backend(), {requests, {again}}, latent_spec());
  EXPECT_EQ(served.answers.at(1).output, output(latent_spec(), request_));
  EXPECT_EQ(served.answers.at(2).cached_tokens, 240);
  EXPECT_EQ(served.answers.at(2).output, served.answers.at(1).output);
}

TEST_P(LatentModel, GivesTheSameBitsOnAnyRanks) {
  for (const ModelSpec& spec : {latent_spec(), dense_latent_spec()}) {
    const auto expected = output(spec, request_);
    for (const Parallelism parallelism : {Parallelism{3, 1}, Parallelism{2, 4}}) {
      LocalReplica replica(GetParam(), parallelism, latent_options(), {}, spec);
      EXPECT_EQ(replica.serve({request_}).at(1).output, expected) << parallelism.tensor;
    }
  }
}

TEST_P(LatentModel, IsDenseUntilTheContextOutgrowsTheSelection) {
  ModelSpec everything = latent_spec();
  everything.latent->indexer->selected = everything.max_positions;
  const Request request = small_request(1, 20, 12);
  const auto sparse = output(latent_spec(), request);
  const auto dense = output(everything, request);
  // Output token i is made from 20 + i positions, of which 24 are selected.
  EXPECT_EQ(std::ranges::mismatch(sparse, dense).in1 - sparse.begin(), 5);
}

// A CPU has room for 4M scores, so it takes this prompt in two tiles when it is one step.
TEST_P(LatentModel, ScoresInTilesWithTheSameBits) {
  ModelSpec spec = latent_spec();
  spec.max_positions = 2304;
  spec.layers.resize(1);
  spec.experts.reset();
  EngineOptions options = latent_options();
  const Request request = small_request(1, 2200, 2);
  const auto expected = output(spec, request, options);
  options.max_num_batched_tokens = 2304;
  EXPECT_EQ(output(spec, request, options), expected);
}

TEST_P(LatentModel, CachesOnlyLatentsRotaryPartsAndIndexKeys) {
  const auto engine = must(SmallEngine::start(latent_options(), backend(), latent_spec()));
  const DType type = backend().traits().activations;
  const int64_t page = kPageTokens * bytes_of(type, 3 * (128 + 32) + 2 * 64);
  EXPECT_EQ(engine->shard->info().cache_bytes,
            engine->shard->scheduler_options().groups.at(0).pages * page);
}

LS_ON_EACH_DEVICE(LatentModel);

}  // namespace
}  // namespace lockstep
