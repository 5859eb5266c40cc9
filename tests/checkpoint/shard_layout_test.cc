#include "checkpoint/shard_layout.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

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

}  // namespace
}  // namespace lockstep
