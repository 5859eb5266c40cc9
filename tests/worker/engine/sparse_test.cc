#include "checkpoint/input_split.h"
#include "tests/kernels/devices/devices.h"
#include "tests/support/results.h"
#include "tests/worker/engine/local_replica.h"
#include "tests/worker/engine/sparse_models.h"

namespace lockstep {
namespace {

// As DeepSeek-V3's smaller kin: no indexer, and queries straight from the hidden state.
ModelSpec dense_latent_spec() {
  ModelSpec spec = latent_spec();
  spec.latent->indexer.reset();
  spec.latent->query_rank = 0;
  for (LayerSpec& layer : spec.layers) layer.indexes = false;
  return spec;
}

std::vector<ModelSpec> all_specs() {
  return {latent_spec(), dense_latent_spec(), key_block_spec(), pooled_spec()};
}

class SparseModel : public OnEachDevice {
 protected:
  // Far more than is selected, and across the border of an attention segment.
  const Request request_ = small_request(1, 245, 20);

  std::vector<ScoredToken> output(const ModelSpec& spec, const Request& request,
                                  const EngineOptions& options = small_options()) const {
    auto tokens = serve(options, backend(), {{request}}, spec).answers.at(request.id).output;
    EXPECT_EQ(std::ssize(tokens), request.max_tokens);
    return tokens;
  }
};

TEST_P(SparseModel, GivesTheSameBitsAtAnyChunkSize) {
  for (const ModelSpec& spec : all_specs()) {
    const auto expected = output(spec, request_);
    for (const int chunk : {1, 7, 24, 100}) {
      EngineOptions options = small_options();
      options.max_num_batched_tokens = chunk;
      EXPECT_EQ(output(spec, request_, options), expected) << chunk;
    }
  }
}

TEST_P(SparseModel, GivesTheSameBitsAmongOthersAndFromAWarmCache) {
  std::vector<Request> requests = crowd(8, 10);
  requests.insert(requests.begin() + 4, request_);
  Request again = request_;
  again.id = 2;
  for (const ModelSpec& spec : {latent_spec(), key_block_spec(), pooled_spec()}) {
    const Served served = serve(small_options(), backend(), {requests, {again}}, spec);
    EXPECT_EQ(served.answers.at(1).output, output(spec, request_));
    // That is in the middle of a pool of 32.
    EXPECT_EQ(served.answers.at(2).cached_tokens, 240);
    EXPECT_EQ(served.answers.at(2).output, served.answers.at(1).output);
  }
}

TEST_P(SparseModel, GivesTheSameBitsAfterPreemption) {
  // They start together, and then outgrow the cache.
  std::vector<Request> requests;
  for (int id = 1; id <= 5; ++id) requests.push_back(small_request(id, 3 * id, 150));
  for (ModelSpec spec : {key_block_spec(), pooled_spec()}) {
    spec.max_positions = 256;
    EngineOptions options = small_options();
    const Served roomy = serve(options, backend(), {requests}, spec);
    EXPECT_EQ(roomy.stats.preemptions, 0);

    // Room for two sequences of full length.
    const CacheLayout layout = declare_caches(spec, must(split_model(spec, 1)), 0);
    int64_t bytes = 0;
    options.max_num_batched_tokens = 20;
    for (int group = 0; const AttentionShape& shape : layout.groups) {
      bytes += pages_to_serve(shape.window, spec.max_positions, 20) *
               layout.page_bytes(group++, backend().traits().activations);
    }
    options.kv_cache_memory_bytes = 2 * bytes;
    const Served tight = serve(options, backend(), {requests}, spec);
    EXPECT_GT(tight.stats.preemptions, 0) << (spec.pooled ? "pooled" : "key blocks");
    for (const auto& [id, answer] : roomy.answers) {
      EXPECT_EQ(tight.answers.at(id).output, answer.output) << id;
    }
  }
}

TEST_P(SparseModel, GivesTheSameBitsOnAnyRanks) {
  for (const ModelSpec& spec : all_specs()) {
    const auto expected = output(spec, request_);
    for (const Parallelism parallelism : {Parallelism{3, 1}, Parallelism{2, 4}}) {
      LocalReplica replica(GetParam(), parallelism, small_options(), {}, spec);
      EXPECT_EQ(replica.serve({request_}).at(1).output, expected) << parallelism.tensor;
    }
  }
}

TEST_P(SparseModel, IsDenseUntilTheContextOutgrowsTheSelection) {
  const Request request = small_request(1, 20, 40);
  const auto agreeing = [&](const ModelSpec& spec) {
    const auto sparse = output(spec, request);
    return std::ranges::mismatch(sparse, output(selecting_everything(spec), request)).in1 -
           sparse.begin();
  };
  // Output token i is made from 20 + i positions. The selections cover 24, 48 and 51.
  EXPECT_EQ(agreeing(latent_spec()), 5);
  EXPECT_EQ(agreeing(key_block_spec()), 29);
  EXPECT_EQ(agreeing(pooled_spec()), 32);
}

// A CPU has room for 4M scores, so it takes this prompt in two tiles when it is one step.
TEST_P(SparseModel, ScoresInTilesWithTheSameBits) {
  ModelSpec spec = latent_spec();
  spec.max_positions = 2304;
  spec.layers.resize(1);
  spec.experts.reset();
  EngineOptions options = small_options();
  const Request request = small_request(1, 2200, 2);
  const auto expected = output(spec, request, options);
  options.max_num_batched_tokens = 2304;
  EXPECT_EQ(output(spec, request, options), expected);
}

TEST_P(SparseModel, CachesOnlyLatentsRotaryPartsAndIndexKeys) {
  const auto engine = must(SmallEngine::start(small_options(), backend(), latent_spec()));
  const DType type = backend().traits().activations;
  const int64_t page = kPageTokens * bytes_of(type, 3 * (128 + 32) + 2 * 64);
  EXPECT_EQ(engine->shard->info().cache_bytes,
            engine->shard->scheduler_options().groups.at(0).pages * page);
}

TEST(PooledCaches, KeepOnlyPooledRowsForTheWholeContext) {
  const ModelSpec spec = pooled_spec();
  const CacheLayout layout = declare_caches(spec, must(split_model(spec, 1)), 0);
  std::map<int, int64_t> values;  // of a page, by window
  for (int group = 0; const AttentionShape& shape : layout.groups) {
    values[shape.window] = layout.page_bytes(group++, DType::kE4M3);
  }
  const std::map<int, int64_t> expected{{0, 4 * (128 + 64) + 128},
                                        {8, kPageTokens * 4 * (128 + 64)},
                                        {24, kPageTokens * 3 * 128},
                                        {32, kPageTokens * 2 * 128}};
  EXPECT_EQ(values, expected);
}

TEST(FastNumerics, SumAPooledModelsOutputsUnlessThatWouldCutBlocks) {
  const auto split = [](DType type, int output_rank) {
    ModelSpec spec = pooled_spec();
    spec.pooled->output_rank = output_rank;
    return splits_inputs(must(with_quantization(spec, type)), Numerics::kFast);
  };
  EXPECT_TRUE(split(DType::kQ8_0, 64));
  EXPECT_TRUE(split(DType::kFP8, 128));
  EXPECT_FALSE(split(DType::kFP8, 64));
}

TEST(CacheReads, CountWhatAnIndexerScoresAndWhatItSelects) {
  const auto values = [](const ModelSpec& spec) {
    const CacheLayout layout = declare_caches(spec, must(split_model(spec, 1)), 0);
    return CacheReads(spec, layout, DType::kE4M3).bytes(639, 1);
  };
  EXPECT_EQ(values(latent_spec()), 3 * 24 * 160 + 2 * 640 * 64);
  EXPECT_EQ(values(key_block_spec()), (640 + 2 * 48) * 256 + 2 * 640 * 64);
  EXPECT_EQ(values(pooled_spec()), (3 * 24 + 12 + 20) * 128 + 160 * 64);
}

LS_ON_EACH_DEVICE(SparseModel);

}  // namespace
}  // namespace lockstep
