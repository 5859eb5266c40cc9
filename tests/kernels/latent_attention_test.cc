#include <algorithm>

#include "kernels/random.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/latent_problem.h"

namespace lockstep {
namespace {

constexpr LatentForm kForms[] = {LatentForm::kFused, LatentForm::kStaged, LatentForm::kPlanned};

// Runs that cross the borders of pages and tiles, among single tokens and padding.
const std::vector<int> kLengths = {258, 300, 130};
const TokenRuns kMixed = {{0, 0, 2},   {kNoSequence, 0}, {1, 62, 3}, {2, 127, 2},
                          {0, 255, 2}, {1, 299},         {2, 16},    {kNoSequence, 40}};

class LatentAttentionOp : public OnEachDevice {
 protected:
  DType type() const { return backend().traits().activations; }

  // Holds the fused form to the reference, and the others to its bits.
  TokenResults in_every_form(const LatentProblem& problem, const TokenRuns& runs,
                             const PagesSetup& setup = {}, int step = 1) const {
    const TokenResults fused = problem.run(backend(), runs, LatentForm::kFused, setup);
    EXPECT_TRUE(problem.matches(fused, step));
    EXPECT_TRUE(agree(problem.run(backend(), runs, LatentForm::kStaged, setup), fused)) << "staged";
    EXPECT_TRUE(agree(problem.run(backend(), runs, LatentForm::kPlanned, setup), fused))
        << "planned";
    return fused;
  }

  void expect_alone(const LatentProblem& problem, const TokenRuns& runs,
                    const TokenResults& known) const {
    for (const TokenRun& run : runs) {
      EXPECT_TRUE(agree(problem.run(backend(), {run}), known)) << "alone";
    }
  }
};
LS_ON_EACH_DEVICE(LatentAttentionOp);

TEST_P(LatentAttentionOp, EveryGeometryMatchesTheReference) {
  for (const LatentShape& shape :
       {small_latents(1), small_latents(17), small_latents(40), small_latents(70), real_latents(5),
        real_latents(20), real_latents(64), LatentShape{3, 37, 6, 1, 1},
        LatentShape{50, 5, 2, 1, 1}}) {
    if (!has_kernels(backend(), shape)) continue;
    SCOPED_TRACE(name_of(shape));
    LatentProblem problem(shape, type(), kLengths);
    in_every_form(problem, kMixed);
    problem.select(70, [](BatchToken) { return 70; });
    EXPECT_TRUE(problem.matches(problem.run(backend(), kMixed)));
  }
}

TEST_P(LatentAttentionOp, EveryFormCountsEachRowOnce) {
  const LatentProblem problem(small_latents(3), type(), {34000}, Latents::kOneHot);
  TokenRuns runs;
  for (const int rows : {1, 15, 33, 63, 64, 65, 255, 256, 257, 513, 1025, 2048, 2049, 4097, 9000}) {
    runs.push_back({0, rows - 1});
  }
  expect_alone(problem, runs, in_every_form(problem, runs));
  in_every_form(problem, {{0, 33999}});
}

// A GPU gives a block more heads once there are tokens enough to fill it.
TEST_P(LatentAttentionOp, ALargeBatchHasTheBitsOfItsTokensAlone) {
  const TokenRuns runs = {{0, 0, 66}, {kNoSequence, 0}, {1, 599}, {1, 255, 2}};
  for (const int heads : {20, 40, 64}) {
    SCOPED_TRACE(std::to_string(heads) + " heads");
    LatentProblem problem(real_latents(heads), type(), {66, 600});
    if (heads == 40) problem.select(520, [](BatchToken) { return 520; });
    const TokenResults known = problem.run(backend(), runs);
    EXPECT_TRUE(problem.matches(known, 4));
    EXPECT_TRUE(agree(problem.run(backend(), {{0, 64, 2}, {1, 599}}), known));
  }
}

TEST_P(LatentAttentionOp, AScratchWithRoomForFewStatesChangesNoBit) {
  const TokenRuns runs = {{0, 1499}, {kNoSequence, 0}, {0, 511, 2}};
  LatentProblem problem(small_latents(5), type(), {1500}, Latents::kOneHot);
  const TokenResults known = problem.run(backend(), runs);
  // About what the softmax states of one segment take, for the whole batch.
  const int64_t states =
      4 * problem.shape.heads * (problem.shape.latent + 8) * int64_t{sizeof(float)};
  for (const int count : {0, 1, 2, 3, 5}) {
    problem.scratch_bytes = count * states;
    EXPECT_TRUE(agree(problem.run(backend(), runs, LatentForm::kStaged), known)) << count;
  }
}

TEST_P(LatentAttentionOp, SelectedRowsHaveTheBitsOfACompactedCopyInEveryForm) {
  constexpr int kLength = 3355;
  const std::vector<int> counts = {2048, 513, 255, 1, 256, 257, 2047, 100};
  for (const LatentShape& shape : {small_latents(12), real_latents(16)}) {
    SCOPED_TRACE(name_of(shape));
    const bool real = shape.latent == 512;
    const int sequences = real ? 3 : static_cast<int>(counts.size());
    LatentProblem sparse(shape, type(), std::vector(sequences, kLength),
                         real ? Latents::kDense : Latents::kOneHot);
    sparse.select(kMaxSelected, [&](BatchToken token) { return counts[token.sequence]; });
    LatentProblem compact(shape, type(), {});
    compact.query = [&](BatchToken token) { return sparse.query({token.sequence, kLength - 1}); };
    TokenRuns runs, compact_runs;
    for (int s = 0; s < sequences; ++s) {
      // The rows that are not selected become NaN.
      Matrix holed(kLength, shape.row());
      Matrix& copy = compact.sequences.emplace_back(counts[s], shape.row());
      int next = 0;
      for (const int position : sparse.attended({s, kLength - 1})) {
        std::copy_n(sparse.sequences[s][position], shape.row(), holed[position]);
        std::copy_n(holed[position], shape.row(), copy[next++]);
      }
      sparse.sequences[s] = holed;
      runs.push_back({s, kLength - 1});
      compact_runs.push_back({s, counts[s] - 1});
    }
    const TokenResults selected = in_every_form(sparse, runs);
    expect_alone(sparse, real ? TokenRuns{runs[0]} : runs, selected);
    for (const auto& [token, row] : compact.run(backend(), compact_runs)) {
      EXPECT_TRUE(same_bits(row, selected.at({token.sequence, kLength - 1})))
          << "with " << counts[token.sequence] << " rows";
    }
  }
}

// A model relies on this, and makes no lists until a context is longer than they are.
TEST_P(LatentAttentionOp, AListOfEveryPositionHasTheBitsOfNone) {
  LatentProblem problem(small_latents(8), type(), kLengths);
  const TokenResults dense = problem.run(backend(), kMixed);
  for (const int room : {300, kMaxSelected}) {
    problem.select(room, [](BatchToken token) { return token.position + 1; });
    EXPECT_TRUE(agree(in_every_form(problem, kMixed), dense));
  }
}

TEST_P(LatentAttentionOp, ListsMayBeEmptyOrShortOrReachPastTheToken) {
  const TokenRuns runs = {{0, 0, 6}, {kNoSequence, 3}, {1, 290, 10}, {2, 60, 6}, {1, 10}};
  for (const int room : {1, 7, 100, 301}) {
    SCOPED_TRACE("lists of " + std::to_string(room));
    LatentProblem problem(small_latents(4), type(), kLengths, Latents::kOneHot);
    problem.select(room, [&](BatchToken token) { return token.position % 4 * room / 3; });
    const TokenResults honest = in_every_form(problem, runs);
    // The first of these name rows that are cached, and the last have no entry in the page table.
    problem.list = [room, list = problem.list](BatchToken token) {
      std::vector<int32_t> entries = list(token);
      for (int i = 0; std::ssize(entries) < room - token.position % 2; ++i) {
        entries.push_back(token.position + 1 + i * i * i);
      }
      return entries;
    };
    EXPECT_TRUE(agree(in_every_form(problem, runs), honest));
  }
}

TEST_P(LatentAttentionOp, HugeScoresPickTheirRow) {
  LatentProblem problem(small_latents(32), type(), {1100});
  problem.query = [&](BatchToken token) {
    Matrix q(problem.shape.heads, problem.shape.row());
    for (int h = 0; h < q.rows; ++h) {
      const float* const aim = problem.sequences[0][token.position * h / (q.rows - 1)];
      for (int c = 0; c < q.columns; ++c) q[h][c] = std::ldexp(aim[c], 4 + h * 7 % 24);
    }
    return q;
  };
  in_every_form(problem, {{0, 0}, {0, 40, 2}, {0, 1099}});
}

// The score of a row that should be masked, as of one filled with zeros, would then be the best.
TEST_P(LatentAttentionOp, AllScoresMayBeFarBelowZero) {
  LatentProblem problem(small_latents(4), type(), kLengths);
  for (Matrix& rows : problem.sequences) {
    for (int r = 0; r < rows.rows; ++r) rows[r][rows.columns - 1] = 1;
  }
  problem.query = [query = problem.query](BatchToken token) {
    Matrix q = query(token);
    for (int h = 0; h < q.rows; ++h) q[h][q.columns - 1] = -2048;
    return q;
  };
  in_every_form(problem, kMixed);
}

TEST_P(LatentAttentionOp, ATokenHasTheSameBitsAloneAndInAnyBatchOrRun) {
  const TokenRuns runs = {{0, 0, 35}, {kNoSequence, 0}, {1, 250, 9}, {2, 529, 2}};
  for (const bool sparse : {false, true}) {
    LatentProblem problem(small_latents(6), type(), {35, 260, 540});
    if (sparse) problem.select(260, [](BatchToken token) { return token.position * 2 / 5 + 1; });
    const TokenResults known = in_every_form(problem, runs);
    for (const int count : {1, 5}) {
      EXPECT_TRUE(agree(problem.run(backend(), cut_and_reversed(runs, count)), known)) << count;
    }
    expect_alone(problem, {{0, 34}, {1, 256}, {2, 530}}, known);
  }
}

// A graph records the most that any replay will have.
TEST_P(LatentAttentionOp, TheSizeOfTheLaunchChangesNoBit) {
  for (const bool sparse : {false, true}) {
    LatentProblem problem(small_latents(12), type(), kLengths);
    if (sparse) problem.select(kMaxSelected, [](BatchToken) { return 280; });
    const TokenResults known = problem.run(backend(), kMixed);
    for (const PagesSetup& setup : {PagesSetup{301, 1}, PagesSetup{4096, 2, true},
                                    PagesSetup{202752, 1}, PagesSetup{0, 4096}}) {
      for (const LatentForm form : kForms) {
        EXPECT_TRUE(agree(problem.run(backend(), kMixed, form, setup), known))
            << "context " << setup.context << ", form " << static_cast<int>(form);
      }
    }
    for (const LatentForm form : kForms) {
      EXPECT_TRUE(
          problem.run(backend(), {{kNoSequence, 0}, {kNoSequence, 0}}, form, {4096}).empty());
    }
  }
}

TEST_P(LatentAttentionOp, NaNInALaterRowOfItsRunDoesNotReachAToken) {
  LatentProblem problem(small_latents(4), type(), {80});
  const TokenResults known = problem.run(backend(), {{0, 60, 7}});
  std::fill(problem.sequences[0][67], problem.sequences[0][80], NAN);
  for (const LatentForm form : kForms) {
    EXPECT_TRUE(agree(known, problem.run(backend(), {{0, 60, 20}}, form)));
  }
}

TEST_P(LatentAttentionOp, ARanksHeadsHaveTheBitsOfTheWhole) {
  const TokenRuns runs = {{0, 70, 2}, {0, 299}};
  for (const LatentShape& shape : {small_latents(128), real_latents(64)}) {
    const LatentProblem whole(shape, type(), {300});
    const TokenResults known = whole.run(backend(), runs);
    for (const Range heads : {Range{63, 64}, Range{8, 16}, Range{22, 43}, Range{32, 64}}) {
      LatentProblem rank = whole;
      rank.shape.heads = static_cast<int>(heads.size());
      rank.query = [&](BatchToken token) { return whole.query(token).slice_rows(heads); };
      for (const auto& [token, row] : rank.run(backend(), runs)) {
        EXPECT_TRUE(same_bits(row, known.at(token).slice_columns(heads.scaled(shape.latent))))
            << name_of(shape) << ", from head " << heads.begin;
      }
    }
  }
}

TEST_P(LatentAttentionOp, ManyWavesAtARealModelsSizeKeepEveryBit) {
  if (GetParam() != "cuda") GTEST_SKIP() << "too large for anything but a GPU";
  constexpr int kLength = 9000;
  constexpr PagesSetup kShared{.shared = true};
  // Over two tasks for each multiprocessor, and single steps enough to fill the card by themselves.
  TokenRuns runs = {{0, 1980, 140}};
  for (int i = 0; i < 70; ++i) {
    runs.push_back({1 + i % 3, static_cast<int>(random_bits(1, i) % (kLength - 1)), 2});
  }
  for (const int heads : {16, 64, 128}) {
    LatentProblem problem(real_latents(heads), type(), std::vector(4, kLength));
    for (const bool sparse : {false, true}) {
      if (sparse) problem.select(kMaxSelected, [](BatchToken) { return kMaxSelected; });
      SCOPED_TRACE(name_of(problem.shape));
      const TokenResults known = in_every_form(problem, runs, kShared, 93);
      const TokenRuns decode(runs.begin() + 1, runs.end());
      EXPECT_TRUE(agree(problem.run(backend(), decode, LatentForm::kPlanned, kShared), known));
      const TokenRuns few(decode.begin(), decode.begin() + 8);
      EXPECT_TRUE(agree(problem.run(backend(), few, LatentForm::kStaged, kShared), known));
      expect_alone(problem, {runs[1], {0, 2119}}, known);
    }
  }
}

TEST_P(LatentAttentionOp, AVeryLongContextMatchesTheReference) {
  if (GetParam() != "cuda") GTEST_SKIP() << "too large for anything but a GPU";
  const LatentProblem problem(real_latents(4), type(), {131073}, Latents::kOneHot);
  const TokenRuns runs = {{0, 131071, 2}, {0, 65535}, {0, 20}};
  expect_alone(problem, {{0, 131072}}, in_every_form(problem, runs, {.shared = true}));
}

}  // namespace
}  // namespace lockstep
