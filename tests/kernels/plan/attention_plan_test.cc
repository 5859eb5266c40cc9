#include "kernels/plan/attention_plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <random>

#include "base/range.h"
#include "kernels/plan/attention_choice.h"
#include "kernels/plan/drafted_attention.h"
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
  const std::map<int, int> expected = {{128, 16}, {256, 8}, {512, 8}, {1024, 56}};
  EXPECT_EQ(count_by_length, expected);
}

// Each sequence's table is the identity, offset by its first row, so that pages can be checked.
class Batch {
 public:
  // The first `drafted` runs have drafts.
  Batch(const AttentionShape& shape, const std::vector<Range>& runs, int slots, size_t drafted = 0)
      : shape(shape) {
    std::iota(pages_.begin(), pages_.end(), 0);
    for (const Range run : runs) {
      const int position = static_cast<int>(run.begin);
      const int first = first_visible(position, shape.window) / kPageTokens;
      const auto pages = std::span(pages_).first(tokens + ceil_div(run.end, kPageTokens));
      sequences.push_back(
          {tokens, static_cast<int>(run.size()), position, first, pages.subspan(tokens + first)});
      first_rows.insert(first_rows.end(), run.size(), tokens);
      tokens += sequences.back().tokens;
    }
    const std::span<const AttentionSequence> all = sequences;
    plan = drafted == 0
               ? plan_attention(shape, all, slots)
               : plan_drafted_attention(shape, all.subspan(drafted), all.first(drafted), slots);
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
  std::vector<int> first_rows;  // of each token's sequence
  AttentionPlan plan;
  AttentionHeader header{};

 private:
  std::vector<PageId> pages_ = std::vector<PageId>(8192);
};

// For each query of the batch, the keys that it takes from each of its items, by partial slot.
struct Part {
  AttentionItem item;
  Range keys;
};
using Coverage = std::vector<std::map<int, Part>>;

void cover(const Batch& batch, const AttentionItem& item, Coverage& coverage) {
  const int group = batch.shape.group();
  for (int q = item.first_query; q < item.first_query + item.queries; ++q) {
    const int position = item.position + q / group;
    const Range keys{std::max(item.key_begin, first_visible(position, batch.shape.window)),
                     std::min(item.key_end, position + 1)};
    ASSERT_TRUE(coverage.at(item.token * group + q).emplace(item.partial, Part{item, keys}).second);
  }
  for (const int key : {item.key_begin, item.key_end - 1}) {
    const int word = item.table + key / kPageTokens;
    ASSERT_GE(word, batch.header.tables.offset);
    ASSERT_LT(word, batch.header.tables.offset + batch.header.tables.count);
    ASSERT_EQ(batch.plan.words[word], batch.first_rows[item.token] + key / kPageTokens);
  }
}

// The parts must follow one another over exactly the visible keys, with a slot for each segment.
void check_query(const std::map<int, Part>& parts, Range visible) {
  ASSERT_FALSE(parts.empty());
  const auto& [first, keys] = parts.begin()->second;
  if (first.partial < 0) {
    ASSERT_TRUE(parts.size() == 1 && keys == visible);
    return;
  }
  int slot = first.first_partial;
  int64_t next = visible.begin;
  for (const auto& [partial, part] : parts) {
    ASSERT_TRUE(partial == slot && part.keys.begin == next);
    ASSERT_TRUE(part.item.first_partial == first.first_partial &&
                part.item.partials == first.partials && part.item.tally == first.tally);
    for (; next < part.keys.end; ++slot) {
      next = std::min<int64_t>(segment_end(static_cast<int>(next)), visible.end);
    }
    ASSERT_EQ(next, part.keys.end);
  }
  ASSERT_TRUE(next == visible.end && slot == first.first_partial + first.partials);
}

// No two tokens share a slot, and no two sets of queries a tally.
void check_scratch(const Batch& batch, int slots) {
  std::vector<int> slot_users(slots), tally_users(batch.plan.words.size());
  for (const AttentionItem& item : batch.list<AttentionItem>(batch.header.narrow)) {
    if (item.partial != item.first_partial) continue;
    for (int i = 0; i < item.partials && item.first_query == 0; ++i) {
      ASSERT_EQ(++slot_users.at(item.partial + i), 1);
    }
    for (int word = item.tally; word < item.tally + batch.shape.kv_heads; ++word) {
      ASSERT_TRUE(batch.plan.words.at(word) == 0 && ++tally_users[word] == 1);
    }
  }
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
  check_scratch(batch, slots);
  for (const AttentionSequence& s : batch.sequences) {
    for (int q = 0; q < s.tokens * group; ++q) {
      const int position = s.position + q / group;
      check_query(coverage[s.token * group + q],
                  {first_visible(position, batch.shape.window), position + 1});
    }
  }
}

TEST(AttentionPlan, GivesEachQueryEachVisibleKeyOnceWithinTheSizeBound) {
  std::mt19937 random(1);
  const auto pick = [&](std::initializer_list<int> from) {
    return from.begin()[random() % from.size()];
  };
  for (int trial = 0; trial < 600 && !HasFailure(); ++trial) {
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
    const size_t drafted = trial < 400 ? 0 : 1 + random() % runs.size();
    int drafts = 0;
    for (const Range run : std::span(runs).first(drafted)) {
      drafts += std::max(0, static_cast<int>(run.size()) - 1);
    }
    const Batch batch(shape, runs, slots, drafted);
    check_plan(batch, slots);
    EXPECT_EQ(batch.plan.launch.narrow, batch.header.narrow.count);
    EXPECT_EQ(batch.plan.launch.wide, batch.header.wide.count);
    EXPECT_EQ(batch.plan.launch.single_tokens,
              std::ranges::all_of(runs, [](Range run) { return run.size() <= 1; }));
    EXPECT_LE(std::ssize(batch.plan.words),
              max_plan_words(shape, static_cast<int>(runs.size()), batch.tokens, context, slots) +
                  max_draft_words(shape, drafts));
  }
}

TEST(AttentionPlan, ScarceSlotsGoToTheLongestContext) {
  const Batch batch({4, 1, 64}, {{300, 301}, {1000, 1001}, {50, 51}}, 9);
  for (const AttentionItem& item : batch.list<AttentionItem>(batch.header.narrow)) {
    EXPECT_EQ(item.partials, item.token == 1 ? 8 : 0);
  }
}

TEST(AttentionPlan, SpreadsContextsLessAsTheBatchGrows) {
  for (const auto& [sequences, items_each] : {std::pair{1, 16}, {6, 8}, {64, 1}}) {
    const Batch batch({32, 8, 128}, std::vector(sequences, Range{2047, 2048}), 4000);
    check_plan(batch, 4000);
    EXPECT_EQ(batch.header.narrow.count, sequences * items_each);
  }
}

TEST(AttentionPlan, DraftsAreNarrowAndSpreadAndShareOneTable) {
  const Batch batch({32, 8, 128}, {{8000, 8008}}, 4000, 1);
  check_plan(batch, 4000);
  EXPECT_EQ(batch.header.wide.count, 0);
  EXPECT_FALSE(batch.plan.launch.single_tokens);
  const auto items = batch.list<AttentionItem>(batch.header.narrow);
  EXPECT_GE(items.size(), 8 * 5u);
  for (const AttentionItem& item : items) {
    EXPECT_TRUE(item.queries == 4 && item.partial >= 0 && item.table == items.front().table);
  }
}

TEST(AttentionPlan, LongItemsComeFirst) {
  const Batch batch({4, 1, 64}, {{0, 200}, {500, 540}}, 0);
  const auto items = batch.list<AttentionItem>(batch.header.wide);
  EXPECT_EQ(items.size(), 9u);
  EXPECT_TRUE(std::ranges::is_sorted(items, std::greater{}, [](const AttentionItem& item) {
    return item.key_end - item.key_begin;
  }));
}

std::string chosen(int head_dim, DType cache, AttentionPhase phase, GpuCode code) {
  const auto form = choose_attention({8, 2, head_dim}, cache, phase, {.code = code});
  return form ? name_of(*form) : form.error().message;
}

TEST(AttentionChoice, NamesAFormOrTheReasonThatThereIsNone) {
  using enum AttentionPhase;
  using enum DType;
  using enum GpuCode;
  EXPECT_EQ(chosen(128, kBF16, kPrefill, kSm90a), "prefill-wgmma/128/bf16");
  EXPECT_EQ(chosen(64, kE4M3, kPrefill, kSm90a), "prefill-wgmma/64/e4m3");
  EXPECT_EQ(chosen(80, kBF16, kPrefill, kSm90a), "prefill-mma/128/bf16");
  EXPECT_EQ(chosen(128, kBF16, kPrefill, kSm90), "prefill-mma/128/bf16");
  EXPECT_EQ(chosen(64, kE4M3, kPrefill, kSm80), "prefill-mma/64/e4m3");
  EXPECT_EQ(chosen(24, kBF16, kDecode, kSm90a), "decode-mma/64/bf16");
  EXPECT_TRUE(chosen(24, kE4M3, kDecode, kSm90a).starts_with("head_dim is 24;"));
  EXPECT_TRUE(chosen(100, kBF16, kDecode, kSm80).starts_with("head_dim is 100;"));
  EXPECT_TRUE(chosen(256, kBF16, kPrefill, kSm90a).starts_with("head_dim is 256;"));
  EXPECT_TRUE(chosen(64, kF16, kPrefill, kSm90a).starts_with("the KV cache is f16;"));
}

TEST(AttentionChoice, ListsEveryFormThatItChooses) {
  const std::vector<AttentionForm> listed = attention_forms();
  for (const GpuCode code : {GpuCode::kSm80, GpuCode::kSm90, GpuCode::kSm90a}) {
    for (const DType cache : {DType::kF32, DType::kBF16, DType::kF16, DType::kE4M3}) {
      for (const AttentionPhase phase : {AttentionPhase::kPrefill, AttentionPhase::kDecode}) {
        for (int head_dim = 1; head_dim <= 600; ++head_dim) {
          const auto form = choose_attention({8, 2, head_dim}, cache, phase, {.code = code});
          ASSERT_TRUE(!form || (form->width >= head_dim && std::ranges::count(listed, *form) == 1));
        }
      }
    }
  }
}

}  // namespace
}  // namespace lockstep
