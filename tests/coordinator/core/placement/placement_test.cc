#include "coordinator/core/placement.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <set>
#include <tuple>

#include "coordinator/core/memory_estimate.h"
#include "tests/support/results.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Groups = std::vector<std::vector<size_t>>;

constexpr int64_t kGiB = 1 << 30;

ModelSpec llama(int hidden, int intermediate, int heads, int layers) {
  return {.vocab_size = 128256,
          .hidden_size = hidden,
          .intermediate_size = intermediate,
          .heads = heads,
          .kv_heads = 8,
          .head_dim = 128,
          .max_positions = 8192,
          .layers = std::vector<LayerSpec>(layers)};
}

const ModelSpec k8B = llama(4096, 14336, 32, 32);
const ModelSpec k70B = llama(8192, 28672, 64, 80);
// Qwen3-30B-A3B.
const ModelSpec k30B{
    .vocab_size = 151936,
    .hidden_size = 2048,
    .heads = 32,
    .kv_heads = 4,
    .head_dim = 128,
    .max_positions = 40960,
    .layers = std::vector<LayerSpec>(48, {.routed = true}),
    .experts = ExpertsSpec{.routing = {.experts = 128, .chosen = 8}, .intermediate_size = 768},
    .qk_norm = true};

struct Fleet {
  // One worker on each of some new devices.
  Fleet& add(const std::string& host, const std::vector<int>& gibibytes,
             const std::string& family = "sm_90") {
    for (const int size : gibibytes) {
      workers.push_back({host, {"card", family, size * kGiB, std::to_string(workers.size())}});
    }
    return *this;
  }

  Placement place(const ModelSpec& spec, int ranks, int replicas = 1) const {
    return lockstep::place(spec, options, {ranks, 1}, replicas, workers);
  }

  Placement place_experts(Parallelism sizes) const {
    return lockstep::place(k30B, options, sizes, 1, workers);
  }

  // A letter for each rank.
  std::string hosts(Parallelism sizes) const {
    const Placement placement = place_experts(sizes);
    std::string letters;
    for (const PlacedRank& rank : placement.replicas.at(0).ranks)
      letters += workers[rank.candidate].host;
    return letters;
  }

  std::vector<CandidateWorker> workers;
  EngineOptions options;
};

Groups groups(const Placement& placement) {
  Groups all;
  for (const PlacedReplica& replica : placement.replicas) {
    all.emplace_back();
    for (const PlacedRank& rank : replica.ranks) all.back().push_back(rank.candidate);
  }
  return all;
}

TEST(MemoryEstimate, CountsThePublishedParameters) {
  const EngineOptions options;
  const RankMemory memory =
      MemoryEstimate(k8B, options, true).rank(must(split_replica(k8B, {})), 0);
  const int64_t norms = 65 * 4096;
  EXPECT_EQ(memory.weights, 2 * (8'030'261'248 - norms) + 4 * norms);
  EXPECT_EQ(memory.position, 128 << 10);
}

RankMemory on_one_device(const ModelSpec& spec, const EngineOptions& options, bool gpu = true) {
  return MemoryEstimate(spec, options, gpu).rank(must(split_replica(spec, {})), 0);
}

TEST(MemoryEstimate, CountsEachNumberFormat) {
  const int64_t norms = 65 * 4096;
  const int64_t tables = int64_t{2} * 128256 * 4096;
  const int64_t layers = 8'030'261'248 - norms - tables;
  EXPECT_EQ(on_one_device(k8B, {.quantization = DType::kQ8_0}).weights,
            (layers + tables) / 32 * 34 + 4 * norms);
  EXPECT_EQ(on_one_device(k8B, {.quantization = DType::kFP8}).weights,
            layers / 128 * 132 + 2 * tables + 4 * norms);
  EXPECT_EQ(on_one_device(k8B, {.kv_cache_dtype = DType::kE4M3}).position, 64 << 10);

  ModelSpec mixed = k8B;
  mixed.matrix_types[kHeadName] = DType::kQ6_K;
  EXPECT_EQ(on_one_device(k8B, {}).weights - on_one_device(mixed, {}).weights,
            tables / 2 / 256 * (512 - 210));
}

TEST(MemoryEstimate, OnlyAGpuPadsBlockedMatrices) {
  ModelSpec spec = llama(576, 1536, 8, 1);
  spec.vocab_size = 1001;
  const EngineOptions options{.quantization = DType::kQ8_0};
  const int64_t norms = 4 * 3 * 576;
  EXPECT_EQ(on_one_device(spec, options, false).whole_weights, 1001 * 576 / 32 * 34 + norms);
  EXPECT_EQ(on_one_device(spec, options, true).whole_weights, 1008 * 768 / 32 * 34 + norms);
}

TEST(MemoryEstimate, AllowsForNoLargerCopyThanThePlannerMakes) {
  const auto copy_bytes = [](const ModelSpec& spec) {
    return on_one_device(spec, {.quantization = DType::kQ8_0}).scratch -
           on_one_device(spec, {}).scratch;
  };
  EXPECT_EQ(copy_bytes(k8B), 2 * 14336 * 4096 * 2);
  EXPECT_EQ(copy_bytes(k70B), 256 << 20);
}

TEST(MemoryEstimate, MostOfWhatTheWeightsLeaveIsCache) {
  const EngineOptions options{
      .quantization = DType::kFP8, .kv_cache_dtype = DType::kE4M3, .max_num_seqs = 512};
  const RankMemory memory = on_one_device(k8B, options);
  for (const int64_t size : {24, 40, 80, 141}) {
    const int64_t usable = usable_bytes({"card", "sm_90", size * kGiB}, 1, options);
    const int64_t cache = MemoryEstimate(k8B, options, true).cache_bytes(memory, usable);
    EXPECT_LE(memory.fixed() + cache, usable);
    EXPECT_GE(cache, (usable - memory.weights) * 85 / 100) << size;
  }
}

TEST(MemoryEstimate, ARankHoldsItsShareOfTheExpertsAndEveryRouter) {
  const int64_t norms = 97 * 2048 + 96 * 128;
  const int64_t expert = int64_t{48} * 3 * 2048 * 768 * 2;
  const RankMemory whole = on_one_device(k30B, {});
  EXPECT_EQ(whole.weights, 2 * (30'532'122'624 + norms));
  const EngineOptions options;
  const MemoryEstimate estimate(k30B, options, true);
  for (const auto& [sizes, experts] : {std::pair<Parallelism, int>{{1, 1}, 128},
                                       {{2, 2}, 64},
                                       {{1, 3}, 43},
                                       {{2, 4}, 32},
                                       {{4, 2}, 32}}) {
    const RankMemory memory = estimate.rank(must(split_replica(k30B, sizes)), 0);
    EXPECT_EQ(memory.expert_weights, experts * expert);
    EXPECT_EQ(memory.whole_weights, whole.whole_weights);
    EXPECT_EQ((memory.weights - memory.whole_weights - memory.expert_weights) * sizes.tensor,
              whole.weights - whole.whole_weights - whole.expert_weights);
  }
}

// GLM-5's attention, in two dense layers and a predictor.
const ModelSpec kSparse{
    .vocab_size = 1024,
    .hidden_size = 6144,
    .intermediate_size = 1024,
    .heads = 64,
    .kv_heads = 1,
    .head_dim = 256,
    .max_positions = 1 << 20,
    .layers = {{.indexes = true}, {}},
    .latent = LatentSpec{.query_rank = 2048,
                         .latent = 512,
                         .plain = 192,
                         .rotary = 64,
                         .indexer = IndexerSpec{.heads = 32, .head_dim = 128, .selected = 2048}},
    .predictor = LayerSpec{.indexes = true, .predicts = true}};

TEST(MemoryEstimate, EveryRankCachesWholeLatentsAndThePredictorsToo) {
  for (const auto& [speculation, values] : {std::pair(Speculation::kNgram, 2 * 576 + 128),
                                            std::pair(Speculation::kMtp, 3 * 576 + 2 * 128)}) {
    const EngineOptions options{.speculation = speculation};
    const MemoryEstimate estimate(kSparse, options, true);
    for (const int ranks : {1, 5}) {
      EXPECT_EQ(estimate.rank(must(split_replica(kSparse, {ranks, 1})), 0).position, 2 * values);
    }
  }
}

TEST(MemoryEstimate, IndexScoresStopGrowingWithTheContext) {
  const auto scratch = [](int context) {
    return on_one_device(kSparse, {.max_model_len = context}).scratch;
  };
  EXPECT_EQ(scratch(4096) - scratch(2048), 2048 * 2048 * 4);
  EXPECT_EQ(scratch(1 << 20), scratch(1 << 17));
}

TEST(MemoryEstimate, ReservesRoomForEachTransport) {
  const EngineOptions options;
  const MemoryEstimate estimate(k30B, options, true);
  for (const auto& [sizes, mebibytes] : {std::pair<Parallelism, int>{{1, 1}, 1088},
                                         {{2, 1}, 1600},
                                         {{2, 2}, 1600},
                                         {{1, 4}, 1600},
                                         {{2, 4}, 2112},
                                         {{4, 2}, 2112}}) {
    EXPECT_EQ(estimate.rank(must(split_replica(k30B, sizes)), 0).reserve >> 20, mebibytes);
  }
}

TEST(Placement, LargerDevicesTakeMoreExperts) {
  Fleet fleet;
  fleet.add("a", {80, 24});
  const PlacedReplica replica = fleet.place_experts({1, 2}).replicas.at(0);
  const ReplicaLayout layout = must(split_replica(k30B, {1, 2}, replica.shares));
  EXPECT_GT(layout.experts[0].experts.size(), 3 * layout.experts[1].experts.size());
  EXPECT_LE(MemoryEstimate(k30B, fleet.options, true).rank(layout, 1).needed(),
            usable_bytes(fleet.workers[1].device, 1, fleet.options));
}

TEST(Placement, AttentionGroupsAndSharersStayOnOneHost) {
  const std::tuple<std::vector<int>, Parallelism, const char*> cases[] = {
      {{3, 3}, {2, 4}, "aabb"},      {{3, 3}, {4, 2}, "aabb"},   {{3, 3}, {1, 4}, "aaab"},
      {{3, 3, 2}, {2, 6}, "aabbcc"}, {{3, 3}, {2, 6}, "aabbab"}, {{1, 2, 1}, {2, 4}, "bbac"},
      {{5, 4}, {3, 6}, "aaabbb"},    {{2, 4, 2}, {2, 4}, "bbbb"}};
  for (const auto& [counts, sizes, hosts] : cases) {
    Fleet fleet;
    for (char host = 'a'; const int count : counts) fleet.add({host++}, std::vector(count, 80));
    EXPECT_EQ(fleet.hosts(sizes), hosts);
  }
}

TEST(Placement, SurvivorsKeepTheirPartsUnlessThatSplitsAGroup) {
  Fleet fleet;
  fleet.add("a", {80, 80}).add("b", {80, 80});
  fleet.workers[1].holds = {{2, 4}, 2};
  fleet.workers[2].holds = {{2, 4}, 1};
  fleet.workers[3].holds = {{4, 4}, 3};
  EXPECT_EQ(groups(fleet.place_experts({2, 4})), (Groups{{3, 2, 1, 0}}));
  fleet.workers[1].holds->rank = 0;
  EXPECT_EQ(fleet.hosts({2, 4}), "aabb");
}

TEST(Placement, AdvisesExpertParallelismOnlyForExperts) {
  Fleet fleet;
  fleet.add("a", {26, 26});
  EXPECT_THAT(fleet.place_experts({2, 1}).shortfall,
              HasSubstr("--tensor-parallel-size 3 or --expert-parallel-size 4 would fit"));
  EXPECT_THAT(fleet.place(k70B, 2).shortfall, testing::Not(HasSubstr("expert")));
  EXPECT_THAT(fleet.place_experts({1, 129}).shortfall, HasSubstr("128 experts"));
}

TEST(Placement, QuantisedWeightsFitWhereOthersDoNot) {
  Fleet fleet;
  fleet.add("a", {48, 48});
  EXPECT_THAT(fleet.place(k70B, 2).replicas, IsEmpty());
  fleet.options.quantization = DType::kFP8;
  EXPECT_EQ(groups(fleet.place(k70B, 2)), (Groups{{0, 1}}));
}

TEST(Placement, KeepsAReplicaOnOneHostAndTheRestAsSpares) {
  Fleet fleet;
  fleet.add("a", {80}).add("b", {80, 80, 80}).add("c", {80, 80});
  const Placement placement = fleet.place(k8B, 2, 2);
  EXPECT_EQ(groups(placement), (Groups{{1, 2}, {4, 5}}));
  EXPECT_THAT(placement.spares, ElementsAre(0, 3));
  EXPECT_THAT(placement.replicas[0].shares, IsEmpty());
  EXPECT_EQ(placement.shortfall, "");
}

TEST(Placement, SpansTheFewestHosts) {
  Fleet fleet;
  fleet.add("a", {80}).add("b", {80, 80}).add("c", {80}).add("d", {80, 80});
  EXPECT_EQ(groups(fleet.place(k70B, 4)), (Groups{{1, 2, 4, 5}}));
}

TEST(Placement, LeavesAHostThatIsTooSmall) {
  Fleet fleet;
  fleet.add("a", {24, 24}).add("b", {24}).add("c", {80}).add("d", {80});
  EXPECT_EQ(groups(fleet.place(k70B, 2)), (Groups{{3, 4}}));
}

TEST(Placement, NeverMixesFamiliesAndPrefersGpus) {
  Fleet fleet;
  fleet.add("a", {512, 512}, "cpu-avx2").add("a", {80}, "sm_80").add("a", {80}).add("b", {80});
  const Placement placement = fleet.place(k8B, 2, 3);
  EXPECT_EQ(groups(placement), (Groups{{3, 4}, {0, 1}}));
  EXPECT_EQ(placement.shortfall,
            "a replica needs 2 free workers of one device family, and has 1 of sm_80");
}

TEST(Placement, PrefersDistinctDevicesAndDividesSharedOnes) {
  Fleet fleet;
  fleet.add("a", {80, 80, 80});
  fleet.workers[1].device = fleet.workers[0].device;
  EXPECT_THAT(fleet.place(k8B, 2).replicas.at(0).ranks,
              testing::UnorderedElementsAre(PlacedRank{0, 2}, PlacedRank{2, 1}));
  EXPECT_THAT(fleet.place(k70B, 2).replicas, IsEmpty());

  fleet.workers[0].free = false;
  fleet.workers[2].least_sharers = 3;
  EXPECT_THAT(fleet.place(k8B, 1).replicas.at(0).ranks, ElementsAre(PlacedRank{2, 3}));
}

TEST(Placement, SplitsUnevenlyOnlyWhereMemoryCallsForIt) {
  Fleet fleet;
  fleet.add("a", {140, 48});
  EXPECT_THAT(fleet.place(k8B, 2).replicas.at(0).shares, IsEmpty());
  EXPECT_THAT(fleet.place(k70B, 2).replicas.at(0).shares, ElementsAre(100, 32));
}

TEST(Placement, RationsLargeWorkersToFormEveryReplica) {
  Fleet fleet;
  fleet.add("a", {140, 140, 48, 48});
  EXPECT_EQ(groups(fleet.place(k70B, 2, 1)), (Groups{{0, 1}}));
  EXPECT_EQ(groups(fleet.place(k70B, 2, 2)), (Groups{{0, 3}, {1, 2}}));
}

TEST(Placement, SurvivorsKeepTheirRanks) {
  Fleet fleet;
  fleet.add("a", {80, 80, 80}).add("b", {80, 80, 80, 80, 80});
  fleet.workers[5].holds = {{3, 1}, 2};
  fleet.workers[6].holds = {{3, 1}, 2};
  fleet.workers[7].holds = {{3, 1}, 0};
  fleet.workers[4].holds = {{2, 1}, 1};
  EXPECT_EQ(groups(fleet.place(k8B, 3)), (Groups{{7, 3, 5}}));
}

TEST(Placement, SurvivorsKeepTheirSharesIfTheSpareFits) {
  Fleet fleet;
  fleet.add("a", {56, 140});
  fleet.workers[1].holds = {{2, 1}, 0, {100, 32}};
  const Placement placement = fleet.place(k70B, 2);
  EXPECT_EQ(groups(placement), (Groups{{1, 0}}));
  EXPECT_THAT(placement.replicas[0].shares, ElementsAre(100, 32));
}

TEST(Placement, SaysWhatIsNeeded) {
  Fleet fleet;
  EXPECT_EQ(fleet.place(k8B, 1).shortfall, "a replica needs 1 free worker, and has none");
  fleet.add("a", {40, 40});
  EXPECT_THAT(fleet.place(k8B, 33).shortfall, HasSubstr("1 to 32 ranks"));
  const Placement placement = fleet.place(k70B, 2);
  EXPECT_THAT(placement.spares, ElementsAre(0, 1));
  EXPECT_THAT(placement.shortfall,
              testing::AllOf(HasSubstr("66.69 GiB of weights"), HasSubstr("may use 36.00 GiB"),
                             HasSubstr("--tensor-parallel-size 5 would fit")));
}

TEST(Placement, ALoneWorkerMayTryUnlessALargerOneIsKnown) {
  Fleet fleet;
  fleet.add("a", {8});
  EXPECT_EQ(groups(fleet.place(k8B, 1)), (Groups{{0}}));
  fleet.add("b", {80});
  const Placement placement = fleet.place(k8B, 1, 2);
  EXPECT_EQ(groups(placement), (Groups{{1}}));
  EXPECT_THAT(placement.shortfall, HasSubstr("may use 7.20 GiB"));
}

TEST(Placement, PlacesAThousandWorkers) {
  for (const int per_host : {1, 8}) {
    Fleet fleet;
    for (int host = 0; host < 1024 / per_host; ++host) {
      fleet.add(std::to_string(host), std::vector(per_host, 80));
    }
    const Placement placement = fleet.place(k70B, 4, 250);
    EXPECT_EQ(placement.replicas.size(), 250);
    EXPECT_EQ(placement.spares.size(), 24);
  }
}

void expect_fit(const Fleet& fleet, const PlacedReplica& replica) {
  const int ranks = static_cast<int>(replica.ranks.size());
  const ReplicaLayout layout = must(split_replica(k70B, {ranks, 1}, replica.shares));
  for (int rank = 0; rank < ranks; ++rank) {
    const DeviceInfo& device = fleet.workers[replica.ranks[rank].candidate].device;
    EXPECT_EQ(device.family, fleet.workers[replica.ranks[0].candidate].device.family);
    EXPECT_LE(MemoryEstimate(k70B, fleet.options, true).rank(layout, rank).needed(),
              usable_bytes(device, 1, fleet.options));
  }
}

TEST(Placement, RandomFleetsGetSoundPlacements) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  size_t formed = 0;
  for (int trial = 0; trial < 300; ++trial) {
    SCOPED_TRACE(trial);
    const int ranks = 2 + below(5);
    Fleet fleet;
    std::multiset<size_t> free, used;
    for (int worker = 0, workers = below(30); worker < workers; ++worker) {
      fleet.add(std::to_string(below(5)), {16 << below(4)}, below(4) ? "sm_90" : "sm_80");
      if (below(2))
        fleet.workers.back().holds = {{ranks, 1}, below(8) - 1, std::vector(below(7), 2)};
      if ((fleet.workers.back().free = below(5))) free.insert(worker);
    }
    const Placement placement = fleet.place(k70B, ranks, 3);
    EXPECT_EQ(placement.shortfall.empty(), placement.replicas.size() == 3);
    for (const PlacedReplica& replica : placement.replicas) expect_fit(fleet, replica);
    for (const auto& group : groups(placement)) used.insert(group.begin(), group.end());
    used.insert(placement.spares.begin(), placement.spares.end());
    EXPECT_EQ(used, free);
    formed += placement.replicas.size();
  }
  EXPECT_GT(formed, 300);
}

}  // namespace
}  // namespace lockstep
