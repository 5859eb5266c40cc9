#include <algorithm>

#include "kernels/random.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/pooled_problem.h"

namespace lockstep {
namespace {

constexpr float kScale = 0.3f;

struct ScoreSetup {
  PagesSetup pages;
  bool mask = true;
  int spare_columns = 0;  // past the context
};

// Random keys, queries and weights for every token of some sequences.
struct ScoreProblem {
  ScoreProblem(int heads, int head_dim, DType type, const std::vector<int>& lengths, int rate = 1)
      : heads(heads), head_dim(head_dim), rate(rate), type(type) {
    for (const int length : lengths)
      keys.push_back(random_matrix(length / rate, head_dim, type, keys.size()));
  }

  Matrix query(BatchToken token) const {
    return random_matrix(heads, head_dim, type, token.seed());
  }
  Matrix weights(BatchToken token) const { return random_matrix(1, heads, type, ~token.seed()); }

  // A token's result ends with its last key. With a mask, expects -inf after that.
  TokenResults run(Backend& backend, const TokenRuns& runs, const ScoreSetup& setup = {}) const {
    PagesSetup pages = setup.pages;
    pages.rate = rate;
    const PagedBatch batch(backend, keys, runs, pages);
    const int columns = batch.pages().context / rate + setup.spare_columns;
    const DeviceMatrix q(backend, batch.stack(heads * head_dim, [&](auto t) { return query(t); }),
                         type, kStrided);
    const DeviceMatrix w(backend, batch.stack(heads, [&](auto t) { return weights(t); }), type,
                         kMisaligned);
    const DeviceMatrix out(backend, Matrix(batch.size(), columns), DType::kF32,
                           {4, round_up(columns, 4) - columns + 4});
    backend.run(ScoreIndex{q.tensor(), w.tensor(), batch.cache().tensor(), batch.pages(), kScale,
                           out.tensor(), setup.mask, rate});
    const Matrix got = out.read();
    TokenResults results;
    for (int t = 0; t < batch.size(); ++t) {
      const BatchToken token = batch.tokens()[t];
      if (token.is_padding()) continue;
      const int seen = (token.position + 1) / rate;
      const Matrix row = got.slice_rows({t, t + 1}).slice_columns({0, seen});
      EXPECT_TRUE(same_bits(row, results.try_emplace(token, row).first->second));
      if (!setup.mask) continue;
      EXPECT_EQ(std::count(got[t] + seen, got[t + 1], -INFINITY), columns - seen)
          << "masked columns after position " << token.position;
    }
    return results;
  }

  // Compares every `step`-th result with a float64 reference.
  testing::AssertionResult matches(const TokenResults& results, int step = 1) const {
    Comparison comparison;
    int index = 0;
    for (const auto& [token, got] : results) {
      if (index++ % step != 0) continue;
      const Matrix q = query(token), w = weights(token);
      for (int s = 0; s < (token.position + 1) / rate; ++s) {
        double sum = 0, error = 0;
        for (int h = 0; h < heads; ++h) {
          const Estimate product = dot_product(q[h], keys[token.sequence][s], head_dim);
          const double term = w[0][h] * std::max(product.value, 0.0);
          sum += term;
          // A term is weighted, scaled, and goes through at most `heads` additions.
          error += std::abs(w[0][h]) * product.error + (heads + 2) * 0x1p-24 * std::abs(term);
        }
        comparison.add(token.position, s, got[0][s], kScale * sum, kScale * error);
      }
    }
    return comparison.result();
  }

  int heads;
  int head_dim;
  int rate;
  DType type;
  std::vector<Matrix> keys;
};

// Runs that start anywhere in a tile of tokens and cross tiles of keys, among single tokens.
const std::vector<int> kLengths = {140, 270, 1030};
const TokenRuns kMixed = {{0, 0, 19}, {1, 127},    {kNoSequence, 0}, {1, 250, 11},
                          {2, 128},   {0, 60, 70}, {2, 1023, 2},     {2, 511},
                          {1, 15, 3}, {2, 1029},   {kNoSequence, 9}, {kNoSequence, 0}};

class IndexScores : public OnEachDevice {
 protected:
  DType type() const { return backend().traits().activations; }
};
LS_ON_EACH_DEVICE(IndexScores);

TEST_P(IndexScores, EveryGeometryMatchesTheReferenceInRunsAndAsSingleTokens) {
  for (const auto& [heads, head_dim] : {std::pair{32, 128},
                                        {64, 128},
                                        {1, 64},
                                        {5, 128},
                                        {16, 64},
                                        {17, 64},
                                        {40, 64},
                                        {64, 64},
                                        {3, 24},
                                        {3, 11},
                                        {70, 6}}) {
    const LatentShape shape = with_index(small_latents(1), {heads, head_dim, 8});
    if (!has_kernels(backend(), shape)) continue;
    SCOPED_TRACE(name_of(shape));
    const ScoreProblem problem(heads, head_dim, type(), kLengths);
    const TokenResults known = problem.run(backend(), kMixed);
    EXPECT_TRUE(problem.matches(known));
    EXPECT_TRUE(agree(problem.run(backend(), {{0, 0}, {1, 256}, {0, 127}, {2, 1029}}), known));
  }
}

TEST_P(IndexScores, ATokenHasTheSameBitsAloneAndInAnyBatchOrRun) {
  for (const int heads : {32, 40}) {
    SCOPED_TRACE(std::to_string(heads) + " heads");
    const ScoreProblem problem(heads, 64, type(), kLengths);
    const TokenResults known = problem.run(backend(), kMixed);
    for (const int count : {1, 2, 5, 9, 16}) {
      EXPECT_TRUE(agree(problem.run(backend(), cut_and_reversed(kMixed, count)), known)) << count;
    }
    for (const TokenRun& run : cut_and_reversed(kMixed, 100)) {
      EXPECT_TRUE(agree(problem.run(backend(), {run}), known));
    }
  }
}

TEST_P(IndexScores, ABatchMayHaveHundredsOfTokensOrOnlyPadding) {
  const ScoreProblem problem(2, 64, type(), {270, 40});
  TokenRuns runs = cut_and_reversed({{1, 0, 40}}, 1);
  runs.insert(runs.begin() + 3, {{0, 0, 270}, {kNoSequence, 0}});
  EXPECT_TRUE(problem.matches(problem.run(backend(), runs)));
  EXPECT_TRUE(problem.run(backend(), {{kNoSequence, 0}, {kNoSequence, 0}}, {{4096}}).empty());
}

// A graph records the most that any replay will have.
TEST_P(IndexScores, TheSizeOfTheLaunchAndTheMaskChangeNoBit) {
  const ScoreProblem problem(12, 64, type(), kLengths);
  const TokenResults known = problem.run(backend(), kMixed);
  for (const PagesSetup& pages :
       {PagesSetup{1031, 1}, PagesSetup{5003, 2, true}, PagesSetup{0, 5}, PagesSetup{2048, 4096}}) {
    for (const bool mask : {false, true}) {
      EXPECT_TRUE(agree(problem.run(backend(), kMixed, {pages, mask}), known))
          << "context " << pages.context << ", longest run " << pages.longest_run;
    }
  }
  const TokenRuns decode = {{2, 1029}, {0, 0}, {kNoSequence, 0}, {1, 255, 2}};
  for (const int longest_run : {1, 64}) {
    EXPECT_TRUE(agree(problem.run(backend(), decode, {{202752, longest_run}}), known));
  }
}

TEST_P(IndexScores, TheMaskReachesPastTheContext) {
  const ScoreProblem problem(4, 64, type(), {130});
  for (const int spare : {1, 2, 700}) {
    for (const TokenRuns& runs : {TokenRuns{{0, 0}}, TokenRuns{{0, 127}}, TokenRuns{{0, 90, 40}}}) {
      EXPECT_TRUE(problem.matches(problem.run(backend(), runs, {.spare_columns = spare})));
    }
  }
}

TEST_P(IndexScores, NaNInALaterKeyOfItsRunDoesNotReachAToken) {
  ScoreProblem problem(8, 64, type(), {80});
  const TokenResults known = problem.run(backend(), {{0, 60, 7}});
  std::fill(problem.keys[0][67], problem.keys[0][80], NAN);
  EXPECT_TRUE(agree(known, problem.run(backend(), {{0, 60, 20}})));
}

TEST_P(IndexScores, PooledKeysMatchTheReferenceWithTheSameBitsInAnyBatch) {
  const struct {
    int heads, head_dim, rate;
  } cases[] = {{64, 128, 4}, {5, 128, 2}, {40, 64, 8}, {4, 64, 32}, {3, 24, 3}, {3, 24, 20}};
  for (const auto& [heads, head_dim, rate] : cases) {
    const PooledShape shape{1, 128, 8, 16, rate, {heads, head_dim, 8}};
    if (!has_kernels(backend(), shape)) continue;
    SCOPED_TRACE(name_of(shape));
    const int tile = 128 * rate;  // the positions whose keys a GPU takes at once
    const TokenRuns runs = {{0, 0, 19},         {1, tile - 5, 11},     {kNoSequence, 0},
                            {1, 2 * tile + 40}, {0, 17 * rate - 2, 2}, {1, rate - 2}};
    const ScoreProblem problem(heads, head_dim, type(), {tile, 3 * tile}, rate);
    const TokenResults known = problem.run(backend(), runs);
    EXPECT_TRUE(problem.matches(known));
    EXPECT_TRUE(
        agree(problem.run(backend(), cut_and_reversed(runs, 1), {{.shared = true}}), known));
    EXPECT_TRUE(agree(problem.run(backend(), runs, {{9001, 1}, false}), known));
    EXPECT_TRUE(agree(problem.run(backend(), {{0, 0}}, {.spare_columns = 3}), known));
  }
}

TEST_P(IndexScores, LongContextsMatchTheReference) {
  const ScoreProblem problem(4, 64, type(), {131073});
  const TokenResults known =
      problem.run(backend(), {{0, 3354}, {0, 131072}, {0, 4990, 13}}, {{.shared = true}});
  EXPECT_TRUE(problem.matches(known));
  EXPECT_TRUE(agree(problem.run(backend(), {{0, 131072}}), known));
}

TEST_P(IndexScores, ManyWavesAtARealModelsSizeKeepEveryBit) {
  if (GetParam() != "cuda") GTEST_SKIP() << "too large for anything but a GPU";
  constexpr int kLength = 33000;
  const ScoreSetup shared{{.shared = true}};
  TokenRuns runs = {{0, kLength - 1001, 1001}};
  for (int i = 0; i < 128; ++i) {
    runs.push_back({1 + i % 3, static_cast<int>(random_bits(1, i) % (kLength - 1)), 2});
  }
  for (const int heads : {32, 64}) {
    const ScoreProblem problem(heads, 128, type(), std::vector(4, kLength));
    const TokenResults known = problem.run(backend(), runs, shared);
    EXPECT_TRUE(problem.matches(known, 211));
    for (const int count : {1, 256}) {
      EXPECT_TRUE(agree(problem.run(backend(), cut_and_reversed(runs, count), shared), known));
    }
    EXPECT_TRUE(agree(problem.run(backend(), {runs[1]}), known));
  }
}

}  // namespace
}  // namespace lockstep
