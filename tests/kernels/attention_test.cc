#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <set>

#include "kernels/plan/attention_choice.h"
#include "kernels/plan/segments.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/attention_batch.h"
#include "tests/support/results.h"

namespace lockstep {
namespace {

struct Case {
  AttentionShape shape;  // heads, KV heads, head_dim, window
  int length;
  bool e4m3 = false;

  std::string name() const {
    return fmt::format("{} heads, {} KV heads of {}, window {}, {} positions, e4m3 {}", shape.heads,
                       shape.kv_heads, shape.head_dim, shape.window, length, e4m3);
  }
};

constexpr Case kCases[] = {
    {{2, 2, 16, 0}, 300},           {{6, 2, 16, 1}, 140},        {{20, 1, 16, 100}, 270},
    {{8, 2, 24, 5}, 150},           {{7, 1, 32, 0}, 270},        {{9, 3, 64, 0}, 270},
    {{8, 1, 64, 64}, 270},          {{20, 1, 64, 0}, 270},       {{3, 1, 80, 100}, 400},
    {{2, 2, 72, 0}, 200},           {{8, 2, 128, 0}, 270},       {{7, 1, 128, 5}, 140},
    {{1, 1, 128, 300}, 700},        {{3, 1, 64, 300}, 1400},     {{3, 1, 64, 0}, 2600},
    {{4, 1, 128, 0}, 1300},         {{6, 2, 16, 0}, 270, true},  {{3, 1, 80, 100}, 400, true},
    {{9, 3, 64, 0}, 270, true},     {{1, 1, 64, 0}, 2600, true}, {{8, 2, 128, 0}, 400, true},
    {{10, 1, 128, 200}, 400, true},
};

int segments_in(const std::vector<AttentionRun>& runs) {
  int count = 0;
  for (const AttentionRun& run : runs) {
    const int position = static_cast<int>(run.positions.begin);
    int key = first_visible(position, run.context->shape.window);
    for (; key <= position; key = segment_end(key)) ++count;
  }
  return count;
}

// Chunks of odd sizes that cover the context.
std::vector<AttentionRun> odd_chunks(const AttentionContext& context) {
  constexpr int kSizes[] = {3, 1, 13, 2, 47, 5, 1, 67, 17, 131, 259};
  std::vector<AttentionRun> runs;
  for (int begin = 0; begin < context.q.rows;) {
    const int end = std::min(begin + kSizes[runs.size() % std::size(kSizes)], context.q.rows);
    runs.push_back({&context, {begin, end}});
    begin = end;
  }
  return runs;
}

std::vector<AttentionRun> every_token(const AttentionContext& context) {
  std::vector<AttentionRun> runs;
  for (int p = 0; p < context.q.rows; ++p) runs.push_back({&context, {p, p + 1}});
  return runs;
}

// Single tokens whose own position, or the start of whose window, is at some border.
std::vector<AttentionRun> border_tokens(const AttentionContext& context) {
  const int window = context.shape.window;
  std::vector<int> borders = {1, kPageTokens, kKeyTile, context.q.rows - 1};
  for (int p = segment_end(0); p < context.q.rows; p = segment_end(p)) borders.push_back(p);
  if (window > 0) borders.insert(borders.end(), {window, window + 15, window + 127});
  std::vector<AttentionRun> runs;
  for (const int border : borders) {
    for (const int p : {border - 1, border}) {
      if (p < context.q.rows) runs.push_back({&context, {p, p + 1}});
    }
  }
  return runs;
}

class AttentionOp : public OnEachDevice {
 protected:
  AttentionContext make_context(const Case& c, int length, uint64_t seed) {
    AttentionContext context(c.shape, backend().traits().activations, length, seed, c.e4m3);
    must(backend().supports_cache(c.shape, context.cache_type));
    return context;
  }

  testing::AssertionResult agrees(const Matrix& whole, const std::vector<AttentionRun>& runs,
                                  const AttentionSetup& setup) {
    const std::vector<Matrix> got = run_attention(backend(), runs, setup);
    for (size_t i = 0; i < runs.size(); ++i) {
      const Range positions = runs[i].positions;
      if (auto same = same_bits(got[i], whole.slice_rows(positions)); !same) {
        return same << " in positions " << positions.begin << " to " << positions.end << ", with "
                    << setup.partial_slots << " partial slots";
      }
    }
    return testing::AssertionSuccess();
  }
};
LS_ON_EACH_DEVICE(AttentionOp);

TEST_P(AttentionOp, AMixedBatchMatchesTheReferenceAtAnyLaunchSize) {
  for (const Case& c : kCases) {
    SCOPED_TRACE(c.name());
    const int n = c.length;
    std::deque<AttentionContext> contexts;
    std::vector<AttentionRun> runs;
    for (const Range positions : {Range{n - 1, n}, Range{0, 37}, Range{0, 1}, Range{n - 21, n},
                                  Range{128, 129}, Range{63, 65}, Range{n / 2, n / 2 + 1}}) {
      contexts.push_back(make_context(c, static_cast<int>(positions.end), runs.size()));
      runs.push_back({&contexts.back(), positions});
    }
    const std::vector<Matrix> got = run_attention(backend(), runs, {.partial_slots = 64});
    Comparison comparison;
    for (size_t i = 0; i < runs.size(); ++i) {
      for (int t = 0; t < got[i].rows; ++t) {
        contexts[i].compare(static_cast<int>(runs[i].positions.begin) + t, got[i][t], comparison);
      }
    }
    EXPECT_TRUE(comparison.result());
    for (const auto launch : {AttentionSetup::kOne, AttentionSetup::kTooMany}) {
      const auto again = run_attention(backend(), runs, {.partial_slots = 64, .launch = launch});
      for (size_t i = 0; i < runs.size(); ++i) {
        EXPECT_TRUE(same_bits(again[i], got[i])) << "run " << i << ", launch " << launch;
      }
    }
  }
}

TEST_P(AttentionOp, APositionHasTheSameBitsHoweverItIsReached) {
  for (const Case& c : kCases) {
    SCOPED_TRACE(c.name());
    const AttentionContext context = make_context(c, c.length, 1);
    const Matrix whole = run_attention(backend(), {{&context, {0, c.length}}}, {})[0];
    Comparison comparison;
    for (int p = 0; p < c.length; p += 1 + p / 16) context.compare(p, whole[p], comparison);
    EXPECT_TRUE(comparison.result());
    EXPECT_TRUE(std::ranges::all_of(whole.values, [](float v) { return std::isfinite(v); }));

    const std::vector<AttentionRun> all = every_token(context);
    const std::vector<AttentionRun> borders = border_tokens(context);
    EXPECT_TRUE(agrees(whole, all, {.hide_unseen = false, .partial_slots = segments_in(all) / 2}));
    // Of a long context, this many are spread over items that have several segments each.
    const std::vector<AttentionRun> last(all.end() - 60, all.end());
    EXPECT_TRUE(agrees(whole, last, {.hide_unseen = false, .partial_slots = segments_in(last)}));
    for (const bool hide_unseen : {true, false}) {
      SCOPED_TRACE(hide_unseen ? "unseen slots hold NaN" : "unseen slots hold real values");
      EXPECT_TRUE(agrees(whole, odd_chunks(context), {hide_unseen, 64}));
      EXPECT_TRUE(agrees(whole, borders, {hide_unseen, 0}));
      if (backend().traits().attention_partial_bytes == 0) continue;
      EXPECT_TRUE(agrees(whole, borders, {hide_unseen, 5}));
      EXPECT_TRUE(agrees(whole, borders, {hide_unseen, segments_in(borders)}));
    }
  }
}

TEST_P(AttentionOp, FusingRopeChangesNoBitOfTheOutputOrTheCache) {
  for (const Case& c : kCases) {
    SCOPED_TRACE(c.name());
    const AttentionContext context = make_context(c, c.length, 1);
    const std::vector<AttentionRun> mixed = {
        {&context, {c.length - 1, c.length}}, {&context, {63, 65}}, {&context, {100, 137}}};
    const bool norms = c.shape.heads % 2 == 0;
    for (const auto& runs : {border_tokens(context), mixed}) {
      const auto parts = run_rope_attention(backend(), runs, {}, norms, false);
      EXPECT_TRUE(std::isfinite(parts[0][1][0]));
      for (const AttentionSetup& setup :
           {AttentionSetup{.partial_slots = 64}, AttentionSetup{.launch = AttentionSetup::kOne}}) {
        const auto fused = run_rope_attention(backend(), runs, setup, norms, true);
        for (size_t i = 0; i < parts.size(); ++i) EXPECT_TRUE(same_bits(fused[i], parts[i])) << i;
      }
    }
  }
}

TEST_P(AttentionOp, WithNarrowRotationsRopeAttentionIsStillItsTwoParts) {
  const AttentionContext context = make_context({{4, 2, 64, 0}, 300, false}, 300, 1);
  const auto parts = run_rope_attention(backend(), border_tokens(context), {}, true, false, 32);
  const auto whole = run_rope_attention(backend(), border_tokens(context), {}, true, true, 32);
  EXPECT_TRUE(std::isfinite(parts[0][1][0]));
  for (size_t i = 0; i < parts.size(); ++i) EXPECT_TRUE(same_bits(whole[i], parts[i])) << i;
}

TEST_P(AttentionOp, HugeScoresDoNotOverflow) {
  for (const bool e4m3 : {false, true}) {
    AttentionContext context = make_context({{4, 2, 64, 0}, 300, e4m3}, 300, 1);
    for (float& value : context.q.values) value *= 0x1p20f;
    const Matrix whole = run_attention(backend(), {{&context, {0, 300}}}, {})[0];
    EXPECT_TRUE(std::ranges::all_of(whole.values, [](float v) { return std::abs(v) <= 1.01f; }));
    EXPECT_TRUE(agrees(whole, border_tokens(context), {.partial_slots = 64}));
  }
}

// APositionHasTheSameBitsHoweverItIsReached compares each case's prefill form with the reference,
// and its decode form with that.
TEST(AttentionCases, ReachEveryFormOnHopper) {
  std::set<std::string> reached, all;
  for (const Case& c : kCases) {
    for (const AttentionPhase phase : {AttentionPhase::kPrefill, AttentionPhase::kDecode}) {
      const DType cache = c.e4m3 ? DType::kE4M3 : DType::kBF16;
      reached.insert(name_of(must(choose_attention(c.shape, cache, phase, {}))));
    }
  }
  for (const AttentionForm& form : attention_forms()) all.insert(name_of(form));
  EXPECT_EQ(reached, all);
}

}  // namespace
}  // namespace lockstep
