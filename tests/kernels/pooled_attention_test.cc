#include <algorithm>

#include "kernels/random.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/pooled_problem.h"

namespace lockstep {
namespace {

constexpr PooledShape tiny(int heads, int window, int rate) {
  return {heads, 128, 32, window, rate};
}
constexpr PooledShape flash(int heads, int rate) { return {heads, 512, 64, 128, rate}; }

// Runs that cross the borders of windows, pools, pages and segments, among single tokens and
// padding.
const std::vector<int> kLengths = {300, 1100};
const TokenRuns kMixed = {{0, 0, 5},   {kNoSequence, 0}, {0, 22, 3}, {1, 126, 3},
                          {1, 414, 7}, {1, 1099},        {0, 255},   {kNoSequence, 40}};

class PooledAttentionOp : public OnEachDevice {
 protected:
  DType type() const { return backend().traits().activations; }

  // Holds the fused form to the reference, and the others to its bits.
  TokenResults in_every_form(const PooledProblem& problem, const TokenRuns& runs,
                             const PagesSetup& setup = {}, int step = 1) const {
    const TokenResults fused = problem.run(backend(), runs, LatentForm::kFused, setup);
    EXPECT_TRUE(problem.matches(fused, step));
    for (const LatentForm form : {LatentForm::kStaged, LatentForm::kPlanned}) {
      EXPECT_TRUE(agree(problem.run(backend(), runs, form, setup), fused))
          << "form " << static_cast<int>(form);
    }
    return fused;
  }
};
LS_ON_EACH_DEVICE(PooledAttentionOp);

TEST_P(PooledAttentionOp, EveryGeometryMatchesTheReference) {
  for (const PooledShape& shape :
       {tiny(1, 24, 0), tiny(17, 24, 4), tiny(4, 1, 32), tiny(3, 200, 16), flash(5, 128),
        PooledShape{3, 37, 6, 5, 3}, PooledShape{50, 6, 2, 17, 20}}) {
    if (!has_kernels(backend(), shape)) continue;
    SCOPED_TRACE(name_of(shape));
    in_every_form(PooledProblem(shape, type(), kLengths), kMixed);
  }
}

TEST_P(PooledAttentionOp, EveryFormCountsEachRowOnce) {
  const PooledProblem problem(tiny(3, 24, 2), type(), {9000}, Latents::kOneHot);
  TokenRuns runs = {{0, 23, 2}};
  for (const int rows : {64, 128, 256, 1024, 4096, 4352}) runs.push_back({0, 2 * (rows - 24), 2});
  in_every_form(problem, runs, {.shared = true});
}

TEST_P(PooledAttentionOp, ListsMayBeEmptyOrShortOrReachPastTheToken) {
  for (const int room : {1, 150}) {
    SCOPED_TRACE("lists of " + std::to_string(room));
    PooledProblem problem(tiny(4, 24, 4), type(), kLengths, Latents::kOneHot);
    problem.select(room, [&](BatchToken token) { return token.position % 4 * room / 3; });
    const TokenResults honest = in_every_form(problem, kMixed);
    // The first of these may be cached for a later token, and the last have no page.
    problem.list = [room, list = problem.list](BatchToken token) {
      std::vector<int32_t> entries = list(token);
      for (int i = 0; std::ssize(entries) < room - token.position % 2; ++i) {
        entries.push_back((token.position + 1) / 4 + i * i * i * i);
      }
      return entries;
    };
    EXPECT_TRUE(agree(problem.run(backend(), kMixed), honest));
  }
}

// A model relies on this, and makes no lists until a context has more rows than they hold.
TEST_P(PooledAttentionOp, AListOfEveryRowHasTheBitsOfNone) {
  PooledProblem problem(tiny(8, 24, 4), type(), kLengths);
  const TokenResults dense = problem.run(backend(), kMixed);
  for (const int room : {275, 512}) {
    problem.select(room, [&](BatchToken) { return room; });
    EXPECT_TRUE(agree(problem.run(backend(), kMixed), dense));
  }
}

TEST_P(PooledAttentionOp, ASinkMayTakeNothingOrEverything) {
  PooledProblem problem(tiny(5, 24, 4), type(), kLengths);
  problem.sinks = {-1e30f, -200, 0, 30, 200};
  in_every_form(problem, kMixed);
}

TEST_P(PooledAttentionOp, ItTurnsQueriesAndOutputsAsTurnHeadsDoes) {
  const TokenRuns runs = {{0, 0, 2}, {kNoSequence, 7}, {1, 1099}};
  for (const PooledShape& shape : {tiny(17, 24, 4), PooledShape{2, 128, 128, 24, 8},
                                   PooledShape{3, 512, 72, 24, 8}, PooledShape{3, 37, 6, 5, 3}}) {
    if (!has_kernels(backend(), shape)) continue;
    PooledProblem problem(shape, type(), kLengths);
    problem.turning = PooledProblem::Turning::kApart;
    const TokenResults known = problem.run(backend(), runs);
    problem.turning = PooledProblem::Turning::kWithin;
    for (const LatentForm form : {LatentForm::kFused, LatentForm::kStaged}) {
      EXPECT_TRUE(agree(problem.run(backend(), runs, form), known)) << name_of(shape);
    }
  }
}

// A graph records the most that any replay will have.
TEST_P(PooledAttentionOp, ATokenHasTheSameBitsInAnyBatchRunOrLaunch) {
  for (const bool listed : {false, true}) {
    PooledProblem problem(tiny(6, 24, 4), type(), kLengths);
    if (listed) problem.select(130, [](BatchToken) { return 130; });
    const TokenResults known = problem.run(backend(), kMixed);
    EXPECT_TRUE(agree(problem.run(backend(), cut_and_reversed(kMixed, 1)), known));
    EXPECT_TRUE(agree(problem.run(backend(), {{1, 1099}}), known));
    for (const LatentForm form : {LatentForm::kStaged, LatentForm::kPlanned}) {
      EXPECT_TRUE(agree(problem.run(backend(), kMixed, form, {1 << 20, 1, true}), known));
      EXPECT_TRUE(problem.run(backend(), {{kNoSequence, 0}}, form, {4096}).empty());
    }
    problem.scratch_bytes = 2 * 22 * 6 * (128 + 8) * 4;  // two states for each token
    EXPECT_TRUE(agree(problem.run(backend(), kMixed, LatentForm::kStaged), known));
  }
}

// A GPU gives a block more heads once there are tokens enough to fill it.
TEST_P(PooledAttentionOp, ARanksHeadsInASmallBatchHaveTheBitsOfTheWhole) {
  const TokenRuns few = {{0, 2199}, {0, 65}};
  const TokenRuns many = {{0, 0, 68}, {kNoSequence, 0}, {0, 2199}};
  for (const int heads : {32, 64}) {
    PooledProblem whole(flash(heads, 4), type(), {2200});
    whole.select(200, [](BatchToken) { return 200; });
    const TokenResults known = whole.run(backend(), many);
    EXPECT_TRUE(whole.matches(known, 17));
    const Range own{7, 28};
    PooledProblem rank = whole;
    rank.shape.heads = static_cast<int>(own.size());
    rank.sinks.erase(rank.sinks.begin(), rank.sinks.begin() + own.begin);
    rank.query = [&](BatchToken token) { return whole.query(token).slice_rows(own); };
    for (const auto& [token, row] : rank.run(backend(), few)) {
      EXPECT_TRUE(same_bits(row, known.at(token).slice_columns(own.scaled(512)))) << heads;
    }
  }
}

TEST_P(PooledAttentionOp, ManyWavesAtARealModelsSizeKeepEveryBit) {
  if (GetParam() != "cuda") GTEST_SKIP() << "too large for anything but a GPU";
  constexpr int kLength = 6000;
  constexpr PagesSetup kShared{.context = 1 << 20, .shared = true};
  TokenRuns runs = {{0, 1900, 260}};
  for (int i = 0; i < 16; ++i) runs.push_back({1, static_cast<int>(random_bits(1, i) % kLength)});
  for (const int rate : {0, 4, 128}) {
    PooledProblem problem(flash(64, rate), type(), {kLength, kLength});
    if (rate == 4) problem.select(512, [](BatchToken) { return 512; });
    SCOPED_TRACE(name_of(problem.shape));
    const TokenResults known = problem.run(backend(), runs, LatentForm::kPlanned, kShared);
    EXPECT_TRUE(problem.matches(known, 45));
    EXPECT_TRUE(agree(in_every_form(problem, {runs.begin() + 1, runs.end()}, kShared, 8), known));
    problem.turning = PooledProblem::Turning::kApart;
    const TokenResults turned = problem.run(backend(), runs, LatentForm::kPlanned, kShared);
    problem.turning = PooledProblem::Turning::kWithin;
    for (const TokenRuns& some : {runs, TokenRuns(runs.begin() + 1, runs.end()), {{0, 2159}}}) {
      EXPECT_TRUE(agree(problem.run(backend(), some, LatentForm::kPlanned, kShared), turned));
    }
  }
}

}  // namespace
}  // namespace lockstep
