#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cfloat>

#include "kernels/random.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/latent_parts.h"

namespace lockstep {
namespace {

struct Place {
  int column;
  int columns;
  uint32_t bits;  // random

  float uniform() const { return static_cast<float>(static_cast<int32_t>(bits)) * 0x1p-31f; }
  float one_of(std::initializer_list<float> values) const {
    return values.begin()[bits % values.size()];
  }
};

struct Pattern {
  const char* name;
  float (*score)(Place);
};

constexpr Pattern kPatterns[] = {
    {"uniform", [](Place p) { return p.uniform(); }},
    {"heavy ties", [](Place p) { return static_cast<float>(p.bits % 7) - 3; }},
    {"light ties", [](Place p) { return std::round(p.uniform() * 400); }},
    // Every sign and exponent, subnormal numbers, and NaN with any payload.
    {"any bits", [](Place p) { return std::bit_cast<float>(p.bits); }},
    {"all equal", [](Place) { return -2.5f; }},
    {"last bits", [](Place p) { return std::bit_cast<float>(0xbf800000u + p.bits % 5000); }},
    {"ascending", [](Place p) { return static_cast<float>(2 * p.column - p.columns); }},
    {"descending", [](Place p) { return static_cast<float>(-p.column); }},
    {"zeros", [](Place p) { return p.one_of({0.0f, -0.0f, -0.0f, -0x1p-149f}); }},
    {"subnormal", [](Place p) { return std::bit_cast<float>(p.bits & 0x80000003u); }},
    {"extremes", [](Place p) { return p.one_of({INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, NAN}); }},
    {"masked", [](Place p) { return p.column < 100 ? p.uniform() : -INFINITY; }},
    {"-inf among NaN", [](Place p) { return p.one_of({-INFINITY, NAN, -NAN}); }},
    {"mostly NaN", [](Place p) { return p.bits % 256 == 0 ? p.uniform() : NAN; }},
    {"all NaN", [](Place p) { return p.one_of({NAN, -NAN}); }},
    {"ties, best last", [](Place p) { return p.column >= p.columns - 9 ? 2.0f : 1.0f; }},
    {"outliers", [](Place p) { return p.bits % 512 == 0 ? 1e30f : 1 + p.uniform() / 1024; }},
    // A sample of evenly spaced columns would see only the best, or none of them.
    {"periodic", [](Place p) { return p.uniform() + (p.column % 64 == 0 ? 10 : 0); }},
};
constexpr int kPatternCount = std::size(kPatterns);

// Rows of scores that take the patterns in turn, and their best columns by a plain stable sort.
class SelectProblem {
 public:
  SelectProblem(int rows, int columns, std::vector<int32_t> last = {}, int rate = 1)
      : scores_(rows, columns), last_(std::move(last)), rate_(rate), rankings_(rows) {
    for (int r = 0; r < rows; ++r) {
      float* const row = scores_[r];
      std::vector<int32_t>& ranking = rankings_[r];
      for (int c = 0; c < columns; ++c) {
        const auto bits = static_cast<uint32_t>(random_bits(random_bits(columns, r), c));
        row[c] = kPatterns[r % kPatternCount].score({c, columns, bits});
        if (!std::isnan(row[c]) && (last_.empty() || c * rate + rate - 1 <= last_[r]))
          ranking.push_back(c);
      }
      std::stable_sort(ranking.begin(), ranking.end(),
                       [row](int32_t a, int32_t b) { return row[a] > row[b]; });
    }
  }

  Range all() const { return {0, scores_.rows}; }

  // In both orders.
  testing::AssertionResult is_exact(Backend& backend, Range rows, int k,
                                    Padding padding = kMisaligned,
                                    int64_t scratch_bytes = kWholeScratch) const {
    const auto count = static_cast<int>(rows.size());
    const int64_t stride = scores_.columns + padding.gap;
    // Between the rows is what would be chosen first if it were read. NaN would hide that.
    std::vector<float> floats(padding.lead + count * stride - padding.gap, INFINITY);
    for (int r = 0; r < count; ++r) {
      std::copy_n(scores_[rows.begin + r], scores_.columns, &floats[padding.lead + r * stride]);
    }
    const DeviceArray<float> scores(backend, floats);
    const DeviceArray<int32_t> last(backend, last_.empty() ? std::vector{0} : last_);
    for (const TopOrder order : {TopOrder::kByScore, TopOrder::kByIndex}) {
      const DeviceArray<int32_t> out(backend, std::vector(count * k, -7));
      backend.run(SelectTop{.scores = {reinterpret_cast<std::byte*>(scores.data() + padding.lead),
                                       DType::kF32, count, scores_.columns, stride},
                            .last = last_.empty() ? nullptr : last.data() + rows.begin,
                            .k = k,
                            .order = order,
                            .out = out.data(),
                            .scratch = spoiled_scratch(backend, scratch_bytes),
                            .rate = rate_});
      const std::vector<int32_t> got = out.read();
      for (int r = 0; r < count; ++r) {
        const std::string fault = fault_in(&got[r * k], static_cast<int>(rows.begin) + r, k, order);
        if (!fault.empty()) return testing::AssertionFailure() << fault << ", among " << count;
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  std::string fault_in(const int32_t* got, int row, int k, TopOrder order) const {
    const std::vector<int32_t>& ranking = rankings_[row];
    std::vector<int32_t> best(ranking.begin(),
                              ranking.begin() + std::min<int64_t>(k, std::ssize(ranking)));
    if (order == TopOrder::kByIndex) std::sort(best.begin(), best.end());
    best.resize(k, -1);
    const auto [expected, found] = std::mismatch(best.begin(), best.end(), got);
    if (expected == best.end()) return "";
    return fmt::format("entry {} of the top {} by {} is {}, not {}, in row {} ({}) of {} columns",
                       found - got, k, order == TopOrder::kByScore ? "score" : "index", *found,
                       *expected, row, kPatterns[row % kPatternCount].name, scores_.columns);
  }

  Matrix scores_;
  std::vector<int32_t> last_;
  int rate_;
  std::vector<std::vector<int32_t>> rankings_;
};

class SelectTopOp : public OnEachDevice {};
LS_ON_EACH_DEVICE(SelectTopOp);

TEST_P(SelectTopOp, EveryKIsExact) {
  const SelectProblem problem(3, 3355);
  for (int k = 1; k <= kMaxSelected; ++k) {
    const bool at_a_border = std::has_single_bit<unsigned>(k - 1) ||
                             std::has_single_bit<unsigned>(k) ||
                             std::has_single_bit<unsigned>(k + 1);
    if (simulated() && !at_a_border && k % 199 != 0) continue;
    ASSERT_TRUE(problem.is_exact(backend(), problem.all(), k));
  }
}

TEST_P(SelectTopOp, EveryPatternIsExactAtOddLengths) {
  for (const int columns : {3355, 4097, 5003, 16384, 16385}) {
    const SelectProblem problem(kPatternCount, columns);
    for (const int k : {100, kMaxSelected}) {
      EXPECT_TRUE(problem.is_exact(backend(), problem.all(), k));
    }
  }
}

TEST_P(SelectTopOp, VeryLongRowsAreExactTogetherAndAlone) {
  const SelectProblem problem(kPatternCount, 131073);
  EXPECT_TRUE(problem.is_exact(backend(), problem.all(), kMaxSelected));
  EXPECT_TRUE(problem.is_exact(backend(), {0, 5}, 3));
  for (const int row : {0, 1, 4, 6}) {
    EXPECT_TRUE(problem.is_exact(backend(), {row, row + 1}, kMaxSelected, kDense));
  }
}

TEST_P(SelectTopOp, RowsMayBeShorterThanKOrJustAsLong) {
  for (const auto& [columns, k] : {std::pair{1, 1},
                                   {1, kMaxSelected},
                                   {2, 3},
                                   {33, 32},
                                   {33, 33},
                                   {300, 1000},
                                   {2047, 2048},
                                   {2048, 2048},
                                   {2049, 2048}}) {
    const SelectProblem problem(kPatternCount, columns);
    EXPECT_TRUE(problem.is_exact(backend(), problem.all(), k));
  }
}

TEST_P(SelectTopOp, ColumnsAfterTheLastDoNotCount) {
  constexpr int kColumns = 40000;
  const std::vector<int32_t> choices = {2048, 0,    4096, kColumns - 1, 2047,  98,          99,
                                        100,  8191, -1,   2046,         16384, kColumns - 2};
  std::vector<int32_t> last(2 * kPatternCount);
  for (size_t r = 0; r < last.size(); ++r) last[r] = choices[r % choices.size()];
  const SelectProblem problem(2 * kPatternCount, kColumns, last);
  for (const int k : {100, kMaxSelected}) {
    EXPECT_TRUE(problem.is_exact(backend(), problem.all(), k));
    for (const Range rows : {Range{0, 1}, Range{1, 4}, Range{9, 10}}) {
      EXPECT_TRUE(problem.is_exact(backend(), rows, k, kDense));
    }
  }
}

TEST_P(SelectTopOp, WithARateOnlyCompletePoolsCount) {
  for (const int rate : {3, 4}) {
    const std::vector<int32_t> last = {rate - 2, rate - 1,     100 * rate - 2, 101 * rate - 1,
                                       -1,       17000 * rate, 16384 * rate,   900'000};
    const SelectProblem problem(static_cast<int>(last.size()), 18000, last, rate);
    EXPECT_TRUE(problem.is_exact(backend(), problem.all(), 100));
  }
}

TEST_P(SelectTopOp, RowsMayStartAnywhere) {
  const SelectProblem problem(5, 4096);
  for (const Padding padding : {kDense, kStrided, Padding{1, 0}, Padding{2, 1}, Padding{0, 1002}}) {
    EXPECT_TRUE(problem.is_exact(backend(), problem.all(), 77, padding));
  }
}

TEST_P(SelectTopOp, TheScratchMayHaveRoomForOnlySomeRows) {
  constexpr int kColumns = 30001;
  const SelectProblem problem(7, kColumns, {30000, 5, 20000, 29999, 16384, 30000, 25000});
  EXPECT_TRUE(problem.is_exact(backend(), problem.all(), 500, kMisaligned, 2 * kColumns));
}

TEST_P(SelectTopOp, APromptsRowsAreExact) {
  std::vector<int32_t> last(140);
  for (int r = 0; r < std::ssize(last); ++r) last[r] = r;
  const SelectProblem problem(140, 140, last);
  EXPECT_TRUE(problem.is_exact(backend(), problem.all(), 64, kDense));
}

TEST_P(SelectTopOp, ManyWavesOfLongRowsAreExact) {
  if (GetParam() != "cuda") GTEST_SKIP() << "too large for anything but a GPU";
  for (const auto& [rows, columns] : {std::pair{300, 131073}, {2100, 9001}, {18, 1048577}}) {
    const SelectProblem problem(rows, columns);
    for (const int count : {1, 2, 17, 64, 133, rows}) {
      EXPECT_TRUE(problem.is_exact(backend(), {0, std::min(count, rows)}, kMaxSelected));
    }
  }
}

}  // namespace
}  // namespace lockstep
