#include <algorithm>
#include <set>

#include "kernels/random.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/key_block_problem.h"

namespace lockstep {
namespace {

constexpr KeyBlockShape kRealShape{64, 4, 128, 128, 128, 16, 1};  // MiniMax-M3's
constexpr int64_t kSomeScratch = 1 << 20;                         // which is quicker to spoil
constexpr KeyBlockSetup kUsual{.scratch_bytes = kSomeScratch};

// Runs that start anywhere in a block and cross its end, among single tokens and padding.
const std::vector<int> kLengths = {140, 270, 700};
const TokenRuns kMixed = {{0, 0, 3},  {1, 127},   {kNoSequence, 0}, {1, 250, 11},
                          {2, 128},   {0, 94, 4}, {2, 639, 2},      {2, 511},
                          {1, 15, 3}, {2, 699},   {kNoSequence, 9}, {kNoSequence, 0}};

TokenRuns mixed_with(TokenRun run) {
  TokenRuns runs = kMixed;
  runs.insert(runs.begin() + 3, run);
  return runs;
}

// A prompt's chunk among single tokens and pairs, all of long sequences.
TokenRuns real_step(int length, int chunk, int others) {
  TokenRuns runs = {{0, length - chunk, chunk}};
  for (int i = 0; i < others; ++i) {
    runs.push_back({i % 2, static_cast<int>(random_bits(1, i) % (length - 1)), 1 + i % 2});
  }
  return runs;
}

class KeyBlockOp : public OnEachDevice {
 protected:
  DType type() const { return backend().traits().activations; }

  // `heads` is how many the problem's results have, and `parts` are what ranks might hold of them.
  template <class Problem>
  void expect_same_bits(const Problem& problem, const TokenRuns& runs, const TokenResults& known,
                        int heads, std::initializer_list<Range> parts) const {
    const auto agrees = [&](const TokenRuns& these, const KeyBlockSetup& setup = kUsual) {
      return agree(problem.run(backend(), these, setup), known);
    };
    for (const int count : {1, 3, 20}) {
      EXPECT_TRUE(agrees(cut_and_reversed(runs, count))) << "in chunks of " << count;
    }
    EXPECT_TRUE(agrees({{2, 699}})) << "alone";
    EXPECT_TRUE(agrees({{kNoSequence, 0}, {2, 640}, {kNoSequence, 5}})) << "among padding";
    // A graph records the most that any replay will have.
    for (const PagesSetup& pages : {PagesSetup{5003, 1, true}, PagesSetup{524288, 4096}}) {
      EXPECT_TRUE(agrees(kMixed, {pages, kSomeScratch})) << "with a context of " << pages.context;
    }
    EXPECT_TRUE(agrees(kMixed, {.scratch_bytes = 2048})) << "with little scratch";
    for (const Range part : parts) {
      EXPECT_TRUE(agree(problem.run(backend(), runs, {{}, kSomeScratch, part}),
                        of_heads(known, heads, part)))
          << "with heads " << part.begin << " to " << part.end;
    }
  }
};

class KeyBlockChoiceOp : public KeyBlockOp {};
LS_ON_EACH_DEVICE(KeyBlockChoiceOp);

TEST_P(KeyBlockChoiceOp, EveryGeometryTakesTheBestBlocks) {
  for (const KeyBlockShape& shape : {KeyBlockShape{4, 4, 64, 128, 128, 3, 1},
                                     {1, 1, 64, 32, 16, 4, 1},
                                     {2, 2, 64, 64, 32, 5, 2},
                                     {3, 3, 64, 40, 48, 2, 0},
                                     {8, 8, 64, 8, 16, 35, 3},
                                     {2, 2, 64, 64, 16, 1, 0},
                                     {2, 2, 64, 64, 64, 2, 2},
                                     {2, 2, 64, 64, 64, 11, 1}}) {
    const BlockChoiceProblem problem(shape, type(), kLengths);
    EXPECT_TRUE(problem.matches(problem.run(backend(), mixed_with({2, 365, 40}), kUsual)))
        << name_of(shape);
  }
}

TEST_P(KeyBlockChoiceOp, EqualScoresGoToTheEarlierBlock) {
  for (const int local : {0, 2}) {
    const BlockChoiceProblem problem({2, 2, 64, 8, 16, 6, local}, type(), kLengths,
                                     IndexValues::kWhole);
    EXPECT_TRUE(problem.matches(problem.run(backend(), kMixed, kUsual)));
  }
}

TEST_P(KeyBlockChoiceOp, ATokenHasTheSameListsInAnyBatchChunkRankOrLaunch) {
  const BlockChoiceProblem problem({4, 4, 64, 128, 32, 5, 1}, type(), kLengths,
                                   IndexValues::kEqualButForRounding);
  const TokenRuns runs = mixed_with({2, 300, 70});
  const TokenResults known = problem.run(backend(), runs, kUsual);
  EXPECT_TRUE(problem.matches(known));
  std::set<std::vector<float>> lists;
  for (int position = 320; position < 352; ++position) lists.insert(known.at({2, position}).values);
  EXPECT_GT(lists.size(), 8) << "roundings decide nothing, so they could differ unseen";
  expect_same_bits(problem, runs, known, 4, {{0, 1}, {1, 4}});
}

TEST_P(KeyBlockChoiceOp, ABatchMayHaveHundredsOfTokensOrOnlyPadding) {
  for (const int heads : {1, 3}) {
    const BlockChoiceProblem problem({heads, heads, 64, 16, 16, 3, heads / 2}, type(), {420, 90});
    TokenRuns runs = cut_and_reversed({{1, 40, 50}}, 1);
    runs.insert(runs.begin() + 3, {{0, 0, 420}, {kNoSequence, 0}});
    EXPECT_TRUE(problem.matches(problem.run(backend(), runs, kUsual)));
    EXPECT_TRUE(problem.run(backend(), {{kNoSequence, 0}, {kNoSequence, 0}}, {{4096}, kSomeScratch})
                    .empty());
  }
}

TEST_P(KeyBlockChoiceOp, ALaterKeyOfItsRunDoesNotReachAToken) {
  BlockChoiceProblem problem({2, 2, 64, 32, 32, 2, 0}, type(), {200});
  const TokenResults known = problem.run(backend(), {{0, 150, 17}}, kUsual);
  std::fill(problem.keys[0][167], problem.keys[0][170], 1000.0f);
  std::fill(problem.keys[0][170], problem.keys[0][200], NAN);
  EXPECT_TRUE(agree(known, problem.run(backend(), {{0, 150, 50}}, kUsual)));
}

// On 132 multiprocessors, a warp then has over 32 pages, and a list over 1,024 blocks to choose
// from.
TEST_P(KeyBlockChoiceOp, LongContextsTakeTheBestBlocks) {
  const BlockChoiceProblem problem({2, 2, 64, 8, 96, 16, 1}, type(), {131073});
  const TokenRuns runs = {{0, 131072},    {0, 3354},  {0, 130000},
                          {0, 120000, 2}, {0, 99999}, {0, 128000}};
  EXPECT_TRUE(problem.matches(problem.run(backend(), runs, {{.shared = true}, kSomeScratch})));
}

TEST_P(KeyBlockChoiceOp, ARealModelsStepKeepsEveryList) {
  if (GetParam() != "cuda") GTEST_SKIP() << "too large for anything but a GPU";
  constexpr int kLength = 40000;
  const TokenRuns runs = real_step(kLength, 1001, 64);
  const KeyBlockSetup shared{{.shared = true}, 8 * kSomeScratch};
  for (const IndexValues values : {IndexValues::kRandom, IndexValues::kEqualButForRounding}) {
    const BlockChoiceProblem problem(kRealShape, type(), {kLength, kLength}, values);
    const TokenResults known = problem.run(backend(), runs, shared);
    EXPECT_TRUE(problem.matches(known, 97));
    EXPECT_TRUE(agree(problem.run(backend(), cut_and_reversed(runs, 1), shared), known));
    EXPECT_TRUE(agree(problem.run(backend(), runs, {{524288, 0, true}, 8 * kSomeScratch}), known));
  }
}

class KeyBlockAttentionOp : public KeyBlockOp {};
LS_ON_EACH_DEVICE(KeyBlockAttentionOp);

TEST_P(KeyBlockAttentionOp, ASmallMixedBatchMatchesADenseMaskedReference) {
  const KeyBlockProblem problem({32, 2, 128, 128, 128, 4, 1}, type(), kLengths);
  const TokenRuns runs = {{2, 699}, {kNoSequence, 0}, {1, 254, 3}, {0, 0}, {2, 511}};
  EXPECT_TRUE(problem.matches(problem.run(backend(), runs, kUsual)));
}

TEST_P(KeyBlockAttentionOp, EveryGeometryMatchesADenseMaskedReference) {
  for (const KeyBlockShape& shape : {KeyBlockShape{1, 1, 64, 32, 16, 4, 1},
                                     {6, 2, 32, 32, 32, 3, 1},
                                     {5, 1, 80, 32, 48, 5, 1},
                                     {70, 1, 16, 32, 64, 1, 1},
                                     {8, 1, 128, 32, 16, 40, 1},
                                     {2, 1, 64, 32, 256, 2, 1}}) {
    const KeyBlockProblem problem(shape, type(), kLengths);
    EXPECT_TRUE(problem.matches(problem.run(backend(), kMixed, kUsual))) << name_of(shape);
  }
}

TEST_P(KeyBlockAttentionOp, AListEndsAtAnEntryThatIsNegativeOrPastTheToken) {
  KeyBlockProblem problem({4, 1, 64, 32, 32, 4, 1}, type(), kLengths);
  problem.list = [](BatchToken token, int) {
    const int own = token.position / 32;
    const std::vector<int32_t> lists[] = {{},        {0},          {own, own + 1, 0},
                                          {-5, own}, {0, -1, own}, {1 << 30, 0}};
    return lists[token.position % 6];
  };
  EXPECT_TRUE(problem.matches(problem.run(backend(), kMixed, kUsual)));
}

TEST_P(KeyBlockAttentionOp, ATokenHasTheSameBitsInAnyBatchChunkRankOrLaunch) {
  const KeyBlockProblem problem({8, 2, 64, 32, 64, 7, 1}, type(), kLengths);
  const TokenResults known = problem.run(backend(), kMixed, kUsual);
  EXPECT_TRUE(problem.matches(known));
  expect_same_bits(problem, kMixed, known, 8, {{4, 8}, {1, 3}});
}

TEST_P(KeyBlockAttentionOp, NaNInALaterKeyOrValueOfItsRunDoesNotReachAToken) {
  KeyBlockProblem problem({4, 1, 64, 32, 32, 2, 1}, type(), {80});
  const TokenResults known = problem.run(backend(), {{0, 62, 5}}, kUsual);
  std::fill(problem.sequences[0][67], problem.sequences[0][80], NAN);
  EXPECT_TRUE(agree(known, problem.run(backend(), {{0, 62, 8}}, kUsual)));
}

TEST_P(KeyBlockAttentionOp, ManyWavesAtARealModelsSizeKeepEveryBit) {
  if (GetParam() != "cuda") GTEST_SKIP() << "too large for anything but a GPU";
  constexpr int kLength = 5000;
  const TokenRuns runs = real_step(kLength, 301, 32);
  const KeyBlockSetup shared{{.shared = true}};
  const KeyBlockProblem problem(kRealShape, type(), {kLength, kLength});
  const TokenResults known = problem.run(backend(), runs, shared);
  EXPECT_TRUE(problem.matches(known, 67));
  for (const int count : {1, 16}) {
    const TokenRuns few(runs.end() - count, runs.end());
    EXPECT_TRUE(agree(problem.run(backend(), few, shared), known)) << count << " runs";
  }
}

}  // namespace
}  // namespace lockstep
