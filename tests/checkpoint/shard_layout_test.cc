#include "checkpoint/shard_layout.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <tuple>

#include "tests/support/results.h"

namespace lockstep {
namespace {

ModelSpec spec_with(int heads, int kv_heads) {
  return {.vocab_size = 1003,
          .hidden_size = 72,
          .intermediate_size = 4864,
          .heads = heads,
          .kv_heads = kv_heads};
}

void expect_tiling(const std::vector<Range>& ranges, int ranks, int64_t size) {
  ASSERT_EQ(std::ssize(ranges), ranks);
  int64_t end = 0;
  for (const Range& range : ranges) {
    EXPECT_EQ(range.begin, end);
    EXPECT_GT(range.size(), 0);
    end = range.end;
  }
  EXPECT_EQ(end, size);
}

void expect_even_blocks(const std::vector<Range>& ranges, int ranks, int64_t size) {
  expect_tiling(ranges, ranks, size);
  const int block = size >= 16 * ranks ? 16 : 1;
  for (const Range& range : ranges) EXPECT_EQ(range.begin % block, 0);
  const auto [least, most] = std::ranges::minmax(ranges, {}, &Range::size);
  EXPECT_LE(most.size() - least.size(), block);
}

void expect_equal_readers(Range heads, Range kv_heads, int group) {
  ASSERT_EQ(heads.size() % kv_heads.size(), 0);
  const int64_t readers = heads.size() / kv_heads.size();
  for (int64_t head = heads.begin; head < heads.end; ++head) {
    EXPECT_EQ(kv_heads.begin + (head - heads.begin) / readers, head / group);
  }
}

TEST(ShardLayout, EveryRankCountGivesAValidLayout) {
  for (const ModelSpec& spec :
       {spec_with(14, 2), spec_with(9, 3), spec_with(32, 8), spec_with(5, 5), spec_with(7, 1)}) {
    for (int ranks = 1; ranks <= spec.heads; ++ranks) {
      SCOPED_TRACE(fmt::format("{}/{} heads, {} ranks", spec.heads, spec.kv_heads, ranks));
      const ShardLayout layout = must(split_model(spec, ranks));
      expect_tiling(layout.heads, ranks, spec.heads);
      expect_even_blocks(layout.hidden, ranks, spec.hidden_size);
      expect_even_blocks(layout.intermediate, ranks, spec.intermediate_size);
      expect_even_blocks(layout.vocab, ranks, spec.vocab_size);
      ASSERT_EQ(std::ssize(layout.kv_heads), ranks);
      for (int rank = 0; rank < ranks; ++rank) {
        expect_equal_readers(layout.heads[rank], layout.kv_heads[rank], spec.heads / spec.kv_heads);
      }
    }
  }
}

TEST(ShardLayout, RanksShareAKvHeadWhenTheyOutnumberThem) {
  const ShardLayout layout = must(split_model(spec_with(14, 2), 3));
  EXPECT_EQ(layout.heads, (std::vector<Range>{{0, 4}, {4, 7}, {7, 14}}));
  EXPECT_EQ(layout.kv_heads, (std::vector<Range>{{0, 1}, {0, 1}, {1, 2}}));
}

TEST(ShardLayout, SharesSizeEveryDimension) {
  const ShardLayout layout = must(split_model(spec_with(32, 8), 2, std::vector{3, 1}));
  EXPECT_EQ(layout.heads, (std::vector<Range>{{0, 24}, {24, 32}}));
  EXPECT_EQ(layout.kv_heads, (std::vector<Range>{{0, 6}, {6, 8}}));
  EXPECT_EQ(layout.hidden, (std::vector<Range>{{0, 48}, {48, 72}}));
  EXPECT_EQ(layout.intermediate, (std::vector<Range>{{0, 3648}, {3648, 4864}}));
  EXPECT_EQ(layout.vocab, (std::vector<Range>{{0, 752}, {752, 1003}}));
}

TEST(ShardLayout, AnySharesGiveAValidLayout) {
  std::mt19937 random(1);
  for (const ModelSpec& spec : {spec_with(14, 2), spec_with(9, 3), spec_with(32, 8)}) {
    for (int trial = 0; trial < 200; ++trial) {
      const int ranks = 1 + static_cast<int>(random() % spec.heads);
      std::vector<int> shares(ranks);
      for (int& share : shares) share = 1 << random() % (trial % 2 ? 3 : 31);
      SCOPED_TRACE(testing::PrintToString(shares));
      const ShardLayout layout = must(split_model(spec, ranks, shares));
      expect_tiling(layout.heads, ranks, spec.heads);
      expect_tiling(layout.hidden, ranks, spec.hidden_size);
      expect_tiling(layout.intermediate, ranks, spec.intermediate_size);
      expect_tiling(layout.vocab, ranks, spec.vocab_size);
      for (int rank = 0; rank < ranks; ++rank) {
        EXPECT_EQ(layout.vocab[rank].begin % 16, 0);
        expect_equal_readers(layout.heads[rank], layout.kv_heads[rank], spec.heads / spec.kv_heads);
      }
    }
  }
}

TEST(ShardLayout, RefusesBadShares) {
  for (const auto& shares : {std::vector{1}, {1, 1, 1}, {1, 0}, {-1, 2}}) {
    EXPECT_THAT(error_of(split_model(spec_with(14, 2), 2, shares)),
                testing::HasSubstr("2 positive shares"));
  }
}

TEST(ShardLayout, RefusesImpossibleRankCounts) {
  for (const int ranks : {-1, 0, 15}) {
    EXPECT_THAT(error_of(split_model(spec_with(14, 2), ranks)), testing::HasSubstr("1 to 14"));
  }
}

// Every layer is routed, and has a shared expert.
ModelSpec mixture_spec() {
  ModelSpec spec = spec_with(8, 2);
  spec.intermediate_size = 0;
  spec.experts = {.routing = {.experts = 10, .chosen = 2},
                  .intermediate_size = 96,
                  .shared_intermediate_size = 40};
  return spec;
}

void expect_whole_experts(std::span<const ExpertShard> shards, Parallelism parallelism) {
  const int sharers = parallelism.expert_sharers();
  std::vector<Range> sets;
  for (int first = 0; first < parallelism.ranks(); first += sharers) {
    sets.push_back(shards[first].experts);
    std::vector<Range> intermediate, hidden;
    for (const ExpertShard& shard : shards.subspan(first, sharers)) {
      EXPECT_EQ(shard.experts, sets.back());
      intermediate.push_back(shard.intermediate);
      hidden.push_back(shard.hidden);
    }
    expect_even_blocks(intermediate, sharers, 96);
    expect_tiling(hidden, sharers, 72);
  }
  expect_tiling(sets, parallelism.expert, 10);
  const auto [least, most] = std::ranges::minmax(sets, {}, &Range::size);
  EXPECT_LE(most.size() - least.size(), 1);
}

TEST(ReplicaLayout, HoldsEachOutputOfEachExpertOnce) {
  const Parallelism cases[] = {{1, 1}, {2, 2}, {1, 3}, {2, 4}, {2, 1}, {6, 2}, {8, 1}, {1, 10}};
  for (const Parallelism parallelism : cases) {
    SCOPED_TRACE(testing::Message() << parallelism.tensor << " " << parallelism.expert);
    const ReplicaLayout layout = must(split_replica(mixture_spec(), parallelism));
    ASSERT_EQ(std::ssize(layout.groups), parallelism.attention_groups());
    ASSERT_EQ(std::ssize(layout.experts), parallelism.ranks());
    for (const ShardLayout& group : layout.groups) {
      expect_tiling(group.heads, parallelism.tensor, 8);
      expect_tiling(group.shared_intermediate, parallelism.tensor, 40);
      EXPECT_EQ(group.intermediate, std::vector<Range>(parallelism.tensor));
    }
    expect_whole_experts(layout.experts, parallelism);
  }
}

TEST(ReplicaLayout, FollowsEachRanksShare) {
  const std::vector shares{1, 1, 6, 2};
  const ReplicaLayout groups = must(split_replica(mixture_spec(), {2, 4}, shares));
  EXPECT_EQ(groups.groups[0].vocab, must(split_model(mixture_spec(), 2)).vocab);
  EXPECT_EQ(groups.groups[1].vocab, must(split_model(mixture_spec(), 2, std::vector{3, 1})).vocab);
  EXPECT_EQ(groups.experts[2], (ExpertShard{{2, 8}, {0, 96}, {0, 72}}));
  const ReplicaLayout sharers = must(split_replica(mixture_spec(), {4, 2}, shares));
  EXPECT_EQ(sharers.experts[1], (ExpertShard{{0, 2}, {48, 96}, {32, 72}}));
  EXPECT_EQ(sharers.experts[2], (ExpertShard{{2, 10}, {0, 80}, {0, 48}}));
}

TEST(ReplicaLayout, ADenseModelIsOneGroup) {
  const ReplicaLayout layout = must(split_replica(spec_with(14, 2), {3, 1}));
  ASSERT_EQ(layout.groups.size(), 1);
  EXPECT_EQ(layout.groups[0].heads, must(split_model(spec_with(14, 2), 3)).heads);
  EXPECT_TRUE(layout.experts.empty());
}

TEST(ReplicaLayout, ARefusalNamesTheFlag) {
  ModelSpec narrow = mixture_spec();
  narrow.experts->intermediate_size = 3;
  const std::tuple<ModelSpec, Parallelism, const char*> cases[] = {
      {spec_with(14, 2), {2, 2}, "--expert-parallel-size 2: this"},
      {mixture_spec(), {1, 11}, "--expert-parallel-size 11: a model with 10 experts"},
      {mixture_spec(), {1, 0}, "--expert-parallel-size 0"},
      {mixture_spec(), {9, 1}, "--tensor-parallel-size 9"},
      {mixture_spec(), {0, 1}, "--tensor-parallel-size 0"},
      {mixture_spec(), {2, 3}, "the larger must be a multiple of the smaller"},
      {narrow, {4, 1}, "--tensor-parallel-size 4: an expert of width 3"},
  };
  for (const auto& [spec, parallelism, message] : cases) {
    EXPECT_THAT(error_of(split_replica(spec, parallelism)), testing::HasSubstr(message));
  }
  EXPECT_THAT(error_of(split_replica(mixture_spec(), {2, 4}, std::vector{1, 1})),
              testing::HasSubstr("4 positive shares"));
}

TEST(ShardLayout, PooledAttentionSplitsByOutputGroups) {
  ModelSpec spec = spec_with(12, 1);
  spec.pooled = PooledSpec{.output_groups = 4};
  const ShardLayout even = must(split_model(spec, 3));
  EXPECT_THAT(even.heads, testing::ElementsAre(Range{0, 6}, Range{6, 9}, Range{9, 12}));
  EXPECT_THAT(even.kv_heads, testing::ElementsAre(Range{0, 1}, Range{0, 1}, Range{0, 1}));
  EXPECT_THAT(must(split_model(spec, 2, std::vector{1, 5})).heads,
              testing::ElementsAre(Range{0, 3}, Range{3, 12}));
  EXPECT_THAT(error_of(split_replica(spec, {5, 1})),
              testing::HasSubstr("--tensor-parallel-size 5: a model with 4 output groups"));
}

}  // namespace
}  // namespace lockstep
