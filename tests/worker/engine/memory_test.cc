#include "base/engine_sizes.h"
#include "tests/kernels/devices/devices.h"
#include "tests/support/results.h"
#include "tests/worker/engine/small_model.h"
#include "worker/engine/open_device.h"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TEST(CacheBudget, StaysWithinItsBytesAndServesAFullSequence) {
  const CacheDemand demand{.groups = {{0, 1000, 1 << 20}, {128, 3000, 1 << 20}},
                           .position_bytes = 5,
                           .max_step_tokens = 64,
                           .model_limit = 100'000};
  for (int64_t bytes = 10'000; bytes < 100'000'000; bytes = bytes * 3 / 2) {
    const CacheBudget budget = must(divide_cache(demand, bytes));
    int64_t used = budget.max_model_len * demand.position_bytes;
    for (size_t i = 0; i < budget.groups.size(); ++i) {
      const CacheGroup& group = budget.groups[i];
      EXPECT_GE(group.pages, pages_to_serve(group.window, budget.max_model_len, 64));
      used += group.pages * demand.groups[i].page_bytes;
    }
    EXPECT_LE(used, bytes);
    EXPECT_GT(used, bytes - 4000);
  }
}

TEST(CacheBudget, AWindowLetsALongContextFitInLittleMemory) {
  CacheDemand demand{
      .groups = {{128, 1000, 1 << 20}}, .max_step_tokens = 64, .model_limit = 100'000};
  EXPECT_EQ(must(divide_cache(demand, 20'000)).max_model_len, 100'000);
  demand.groups[0].window = 0;
  EXPECT_EQ(must(divide_cache(demand, 20'000)).max_model_len, 20 * kPageTokens);
  EXPECT_THAT(error_of(divide_cache(demand, -5)), HasSubstr("needs at least"));
}

// Llama-3.1-8B, with 512 sequences a step, in each format and on cards from 32 GiB.
TEST(CacheBudget, AGpuStaysWithinItsShareAndGivesMostOfTheRestToTheCache) {
  constexpr int64_t kGiB = int64_t{1} << 30;
  constexpr int64_t kWorking = 640 << 20;
  for (const int64_t total : {32 * kGiB, 80 * kGiB, 140 * kGiB}) {
    for (const int64_t weights : {5 * kGiB, 9 * kGiB, 15 * kGiB}) {
      for (const int64_t page_bytes : {1 << 20, 2 << 20}) {
        const DeviceUse use{true,    {},      total, total - weights - kWorking - kGiB / 2,
                            weights, kWorking};
        const CacheDemand demand{.groups = {{0, page_bytes, 1 << 24}},
                                 .position_bytes = 640,
                                 .max_step_tokens = 2048,
                                 .model_limit = 131'072};
        const CacheBudget budget = must(divide_cache(demand, cache_allowance(use, {})));
        const int64_t cache = budget.groups[0].pages * page_bytes;
        const int64_t tables = budget.max_model_len * demand.position_bytes;
        const int64_t left = total * 9 / 10 - weights;
        EXPECT_LE(cache + tables + kWorking + gpu_runtime_bytes(Parallelism{}), left);
        EXPECT_GE(cache, left * 85 / 100);
      }
    }
  }
}

TEST(CacheBudget, AGpuTakesNoMoreThanIsFreeOrThanItsPartOfASharedCard) {
  constexpr int64_t kGiB = int64_t{1} << 30;
  DeviceUse use{true, {}, 80 * kGiB, 70 * kGiB, 9 * kGiB, kGiB};
  EXPECT_EQ(cache_allowance(use, {.gpu_memory_utilization = 0.5, .device_sharers = 2}),
            10 * kGiB - gpu_runtime_bytes(Parallelism{}));
  use.free = 4 * kGiB;
  EXPECT_EQ(cache_allowance(use, {}), 4 * kGiB - gpu_runtime_bytes(Parallelism{}));
}

TEST(CacheBudget, AGpuKeepsBackMemoryForEachTransport) {
  const std::pair<Parallelism, int> cases[] = {{{1, 1}, 0}, {{4, 1}, 1}, {{1, 4}, 1},
                                               {{4, 4}, 1}, {{2, 4}, 2}, {{4, 2}, 2}};
  DeviceUse use{.gpu = true, .total = int64_t{80} << 30, .free = int64_t{8} << 30};
  const int64_t alone = cache_allowance(use, {});
  for (const auto& [parallelism, transports] : cases) {
    use.parallelism = parallelism;
    EXPECT_EQ(alone - cache_allowance(use, {}), transports * (int64_t{512} << 20));
  }
}

TEST(CacheBudget, EachAttentionGroupHasItsOwnPagesAndAllHaveOneContext) {
  const CacheBudget ranks[] = {
      {900, {{0, 70}}}, {800, {{0, 60}}}, {900, {{0, 200}}}, {900, {{0, 300}}}};
  const std::vector<CacheBudget> groups = common_budgets(ranks, 2);
  ASSERT_EQ(groups.size(), 2u);
  EXPECT_EQ(groups[0].groups[0].pages, 60);
  EXPECT_EQ(groups[1].groups[0].pages, 200);
  for (const CacheBudget& group : groups) EXPECT_EQ(group.max_model_len, 800);
}

class Memory : public OnEachDevice {
 protected:
  auto load(const EngineOptions& options) { return SmallEngine::start(options, backend()); }
};

TEST_P(Memory, AContextThatDoesNotFitIsLoweredOrRefusedWithTheLargestThatDoes) {
  EngineOptions options = small_options();
  options.kv_cache_memory_bytes = 500'000;
  const int fits = must(load(options))->shard->info().max_model_len;
  EXPECT_LT(fits, small_spec().max_positions);

  options.max_model_len = fits + 1;
  EXPECT_THAT(error_of(load(options)),
              AllOf(HasSubstr(fmt::format("largest value that fits is {}.", fits)),
                    HasSubstr("weights take")));

  options.max_model_len = fits;
  const Served served = serve(options, backend(), {{small_request(1, fits - 2, 10)}});
  EXPECT_EQ(served.answers.at(1).output.size(), 2u);
}

TEST_P(Memory, AnFp8CacheHoldsAsManyPagesInAByteForEachValue) {
  EngineOptions options = small_options();
  options.kv_cache_memory_bytes = 8 << 20;
  const auto pages = [&] {
    const auto engine = must(load(options));
    EXPECT_LE(engine->shard->info().cache_bytes, *options.kv_cache_memory_bytes);
    int count = 0;
    for (const CacheGroup& group : engine->shard->scheduler_options().groups) count += group.pages;
    return count;
  };
  const int wide = pages();
  options.kv_cache_dtype = DType::kE4M3;
  options.kv_cache_memory_bytes = (8 << 20) / size_of(backend().traits().activations);
  EXPECT_EQ(pages(), wide);
}

TEST_P(Memory, AContextBeyondTheModelsOwnIsRefused) {
  EngineOptions options = small_options();
  options.max_model_len = 1537;
  EXPECT_THAT(error_of(load(options)), HasSubstr("the model's limit is 1536"));
}

LS_ON_EACH_DEVICE(Memory);

TEST(OpenDevice, NeverMovesToAnotherDevice) {
  EXPECT_THAT(error_of(open_device("tpu")), HasSubstr("expected auto, cpu, cuda or cuda:N"));
  EXPECT_THAT(error_of(open_device("cuda:-1")), HasSubstr("expected auto"));
  EXPECT_FALSE(open_device("cuda:999"));
}

}  // namespace
}  // namespace lockstep
