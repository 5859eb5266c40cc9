#include "kernels/plan/attention_plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <random>

#include "base/range.h"
#include "kernels/plan/segments.h"

namespace lockstep {
namespace {

TEST(Segments, LengthenWithPositionAndStartOnKeyTiles) {
  std::map<int, int> count_by_length;
  for (int begin = 0; begin < 65'536; begin = segment_end(begin)) {
    const int end = segment_end(begin);
    EXPECT_EQ(begin % kKeyTile, 0);
    EXPECT_EQ(end - begin, segment_length(begin));
    for (int p = begin; p < end; ++p) ASSERT_EQ(segment_end(p), end) << p;
    ++count_by_length[end - begin];
  }
  const std::map<int, int> expected = {{128, 8},  {256, 4},  {512, 4},
                                       {1024, 4}, {2048, 4}, {4096, 12}};
  EXPECT_EQ(count_by_length, expected);
}

// Each sequence's table is the identity, offset by its first row, so that pages can be checked.
class Batch {
 public:
  Batch(const AttentionShape& shape, const std::vector<Range>& runs, int slots) : shape(shape) {
    std::iota(pages_.begin(), pages_.end(), 0);
    for (const Range run : runs) {
      const int position = static_cast<int>(run.begin);
      const int first = first_visible(position, shape.window) / kPageTokens;
      const auto pages = std::span(pages_).first(tokens + ceil_div(run.end, kPageTokens));
      sequences.push_back(
          {tokens, static_cast<int>(run.size()), position, first, pages.subspan(tokens + first)});
      tokens += sequences.back().tokens;
    }
    plan = plan_attention(shape, sequences, slots);
    std::memcpy(&header, plan.words.data(), sizeof header);
  }

  template <class T>
  std::span<const T> list(AttentionHeader::List place) const {
    return {reinterpret_cast<const T*>(plan.words.data() + place.offset),
            static_cast<size_t>(place.count)};
  }

  AttentionShape shape;
  int tokens = 0;
  std::vector<AttentionSequence> sequences;
  AttentionPlan plan;
  AttentionHeader header{};

 private:
  std::vector<PageId> pages_ = std::vector<PageId>(8192);
};

// For each query of the batch, the keys that it takes from each of its items, by partial slot.
using Coverage = std::vector<std::map<int, Range>>;

void cover(const Batch& batch, const AttentionItem& item, Coverage& coverage) {
  const int group = batch.shape.group();
  for (int q = item.first_query; q < item.first_query + item.queries; ++q) {
    const int position = item.position + q / group;
    const Range keys{std::max(item.key_begin, first_visible(position, batch.shape.window)),
                     std::min(item.key_end, position + 1)};
    ASSERT_TRUE(coverage.at(item.token * group + q).emplace(item.partial, keys).second);
  }
  for (const int key : {item.key_begin, item.key_end - 1}) {
    const int word = item.table + key / kPageTokens;
    ASSERT_GE(word, batch.header.tables.offset);
    ASSERT_LT(word, batch.header.tables.offset + batch.header.tables.count);
    ASSERT_EQ(batch.plan.words[word], item.token + key / kPageTokens);
  }
}

// The parts must follow one another over exactly the visible keys, each within one segment.
void check_query(const std::map<int, Range>& parts, const AttentionMerge* merge, Range visible) {
  if (!merge) {
    ASSERT_TRUE((parts == std::map<int, Range>{{-1, visible}}));
    return;
  }
  ASSERT_EQ(std::ssize(parts), merge->partials);
  int slot = merge->first_partial;
  int64_t next = visible.begin;
  for (const auto& [partial, keys] : parts) {
    const int64_t end = std::min<int64_t>(segment_end(static_cast<int>(next)), visible.end);
    ASSERT_TRUE(partial == slot++ && keys == (Range{next, end}));
    next = end;
  }
  ASSERT_EQ(next, visible.end);
}

void check_plan(const Batch& batch, int slots) {
  const int group = batch.shape.group();
  Coverage coverage(static_cast<size_t>(batch.tokens) * group);
  for (const auto& [place, width] : {std::pair(batch.header.narrow, kNarrowQueries),
                                     std::pair(batch.header.wide, kWideQueries)}) {
    ASSERT_EQ(place.offset % 4, 0);
    for (const AttentionItem& item : batch.list<AttentionItem>(place)) {
      ASSERT_TRUE(item.queries > 0 && item.queries <= width);
      cover(batch, item, coverage);
    }
  }
  std::map<int, const AttentionMerge*> merges;
  std::vector<int> users(slots);
  for (const AttentionMerge& merge : batch.list<AttentionMerge>(batch.header.merges)) {
    merges[merge.token] = &merge;
    for (int i = 0; i < merge.partials; ++i) ASSERT_EQ(++users.at(merge.first_partial + i), 1);
  }
  for (const AttentionSequence& s : batch.sequences) {
    for (int q = 0; q < s.tokens * group; ++q) {
      const int position = s.position + q / group;
      check_query(coverage[s.token * group + q], merges[s.token + q / group],
                  {first_visible(position, batch.shape.window), position + 1});
    }
  }
}

TEST(AttentionPlan, GivesEachQueryEachVisibleKeyOnceWithinTheSizeBound) {
  std::mt19937 random(1);
  const auto pick = [&](std::initializer_list<int> from) {
    return from.begin()[random() % from.size()];
  };
  for (int trial = 0; trial < 400 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const AttentionShape shape{2 * pick({1, 3, 4, 7, 20}), 2, 64, pick({0, 0, 1, 5, 100, 300})};
    const int context = pick({48, 200, 5000});
    const int slots = pick({0, 3, 20, 500});
    std::vector<Range> runs(pick({1, 2, 9}));
    for (Range& run : runs) {
      const int tokens = pick({0, 1, 1, 1, 2, 5, 17, 43});
      run.end = trial % 2 ? context : tokens + static_cast<int>(random() % (context - tokens));
      run.begin = run.end - tokens;
    }
    const Batch batch(shape, runs, slots);
    check_plan(batch, slots);
    EXPECT_EQ(batch.plan.launch.narrow, batch.header.narrow.count);
    EXPECT_EQ(batch.plan.launch.wide, batch.header.wide.count);
    EXPECT_EQ(batch.plan.launch.merges, batch.header.merges.count);
    EXPECT_LE(std::ssize(batch.plan.words),
              max_plan_words(shape, static_cast<int>(runs.size()), batch.tokens, context, slots));
  }
}

TEST(AttentionPlan, ScarceSlotsGoToTheLongestContext) {
  const Batch batch({4, 1, 64}, {{300, 301}, {1000, 1001}, {50, 51}}, 9);
  const auto merges = batch.list<AttentionMerge>(batch.header.merges);
  ASSERT_EQ(merges.size(), 1u);
  EXPECT_EQ(merges[0].token, 1);
  EXPECT_EQ(merges[0].partials, 8);
}

TEST(AttentionPlan, LongItemsComeFirst) {
  const Batch batch({4, 1, 64}, {{0, 200}, {500, 540}}, 0);
  const auto items = batch.list<AttentionItem>(batch.header.wide);
  EXPECT_EQ(items.size(), 9u);
  EXPECT_TRUE(std::ranges::is_sorted(items, std::greater{}, [](const AttentionItem& item) {
    return item.key_end - item.key_begin;
  }));
}

}  // namespace
}  // namespace lockstep
