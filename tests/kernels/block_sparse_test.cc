#include <algorithm>
#include <climits>

#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/block_sparse_problem.h"

namespace lockstep {
namespace {

using enum HeadOrder;
using testing::HasSubstr;

constexpr DType kBF16 = DType::kBF16;

// Two sequences of two heads, with three blocks of queries and five of keys. The last are short.
constexpr BlockSparseShape ragged(int block, int head_dim = 64, HeadOrder order = kHeadsFirst,
                                  bool causal = false) {
  return {2, 2, 1, 2 * block + 21, 4 * block + 37, head_dim, block, order, causal};
}

class BlockSparseOp : public OnEachDevice {
 protected:
  BlockSparseResult run(const BlockSparseProblem& problem) const {
    must(backend().supports_block_sparse(problem.shape));
    const DeviceBlockSparse device(backend(), problem);
    backend().run(device.op());
    must(device.status());
    return device.result();
  }

  void expect_match(BlockSparseProblem problem) const {
    problem.spoil_unseen();
    EXPECT_TRUE(problem.matches(run(problem))) << name_of(problem.shape);
  }
};
LS_ON_EACH_DEVICE(BlockSparseOp);

TEST_P(BlockSparseOp, EveryFormMatchesADenseMaskedReference) {
  for (int form = 0; form < 16; ++form) {
    BlockSparseShape shape = ragged(form & 1 ? 128 : 64, form & 2 ? 128 : 64,
                                    form & 4 ? kTokensFirst : kHeadsFirst, form & 8);
    shape.kv_heads = form % 3 == 0 ? 2 : 1;
    BlockSparseProblem problem(shape, form % 5 < 2 ? backend().traits().activations : kBF16, 4,
                               form);
    if (form % 7 > 1) problem.draw_valid();
    expect_match(problem);
  }
}

TEST_P(BlockSparseOp, ASmallRaggedCausalCallMatchesInBothBlockSizes) {
  for (const int block : {64, 128}) {
    BlockSparseShape shape = ragged(block, 128, kTokensFirst, true);
    shape.heads = 4, shape.kv_heads = 2, shape.batch = 1;
    BlockSparseProblem problem(shape, kBF16, 5);
    problem.draw_valid();
    expect_match(problem);
  }
}

// Enough tiles to reuse the ring of tiles, and little enough work for a race checker.
TEST_P(BlockSparseOp, ASmallRaggedTileInEachOfManyHeadsMatches) {
  for (const int block : {64, 128}) {
    const int heads = (simulated() ? 45 : 900) * 64 / block;
    expect_match({{1, heads, 1, 8, 70, 64, block}, kBF16, 1});
  }
}

TEST_P(BlockSparseOp, CausalityAlignsTheLastQueryWithTheLastKey) {
  for (const int block : {64, 128}) {
    for (const auto& [queries, keys] :
         {std::pair{256, 256}, {1, 1}, {1, 300}, {300, 1}, {270, 131}, {129, 257}}) {
      BlockSparseProblem problem({1, 1, 1, queries, keys, 64, block, kHeadsFirst, true}, kBF16, 5);
      std::ranges::fill(problem.counts, problem.shape.key_blocks());
      for (int i = 0; i < std::ssize(problem.lists); ++i) problem.lists[i] = i % 5;
      expect_match(problem);
    }
  }
}

TEST_P(BlockSparseOp, EveryValidLengthIsExact) {
  for (const int block : {64, 128}) {
    // Tile i has one query, and lists block i alone, which has i valid tokens.
    const int tiles = block + 1;
    BlockSparseProblem problem({1, tiles, 1, 1, tiles * block, 64, block}, kBF16, 1);
    std::ranges::fill(problem.counts, 1);
    for (int i = 0; i < tiles; ++i) problem.valid.push_back(problem.lists[i] = i);
    std::ranges::fill(problem.q.values, 0.0f);  // so that every key weighs as much
    expect_match(problem);
  }
}

TEST_P(BlockSparseOp, LongListsAndRepeatedBlocksCountEveryEntry) {
  for (const int block : {64, 128}) {
    BlockSparseProblem problem({1, 3, 1, 9, 7 * block, 64, block}, kBF16, 70);
    problem.counts = {70, 33, 32};
    for (int i = 0; i < std::ssize(problem.lists); ++i) problem.lists[i] = (i * i + i / 32) % 7;
    problem.draw_valid();
    expect_match(problem);
  }
}

TEST_P(BlockSparseOp, NoKeysGiveZerosAndALogSumExpOfMinusInfinity) {
  for (const int block : {64, 128}) {
    BlockSparseProblem no_room(ragged(block), kBF16, 0), none_counts(ragged(block), kBF16, 3);
    BlockSparseProblem none_valid = none_counts;
    std::ranges::fill(none_counts.counts, 0);
    none_valid.valid.assign(10, 0);
    for (BlockSparseProblem* const problem : {&no_room, &none_counts, &none_valid}) {
      problem->spoil_unseen();
      const auto [out, log_sum_exp] = run(*problem);
      EXPECT_THAT(out.values, testing::Each(0.0f));
      EXPECT_THAT(log_sum_exp.values, testing::Each(-INFINITY));
    }
  }
}

TEST_P(BlockSparseOp, HugeScoresDoNotOverflow) {
  BlockSparseProblem problem({1, 2, 1, 70, 300, 64, 64}, kBF16, 5);
  problem.scale *= 64;
  expect_match(problem);
}

TEST_P(BlockSparseOp, ATileHasTheSameBitsWhateverTheOthersDoAndWithoutTheLogSumExp) {
  for (const int block : {64, 128}) {
    BlockSparseProblem problem({1, 3, 1, 2 * block, 5 * block, 64, block}, kBF16, 5, 2);
    problem.draw_valid();
    const Matrix all = run(problem).out;
    for (int tile = 0; tile < 6; tile += 2) problem.counts[tile] = 0;
    const DeviceBlockSparse device(backend(), problem);
    BlockSparseAttention op = device.op();
    op.log_sum_exp = nullptr;
    backend().run(op);
    const auto [out, log_sum_exp] = device.result();
    EXPECT_TRUE(same_bits(log_sum_exp, Matrix(out.rows, 1)));
    for (int64_t tile = 1; tile < 6; tile += 2) {
      const Range rows{tile * block, (tile + 1) * block};
      EXPECT_TRUE(same_bits(out.slice_rows(rows), all.slice_rows(rows))) << "in tile " << tile;
    }
  }
}

TEST_P(BlockSparseOp, MergedPartsOfTheListsMatchTheWhole) {
  for (const auto& [block, type] : {std::pair{64, backend().traits().activations}, {128, kBF16}}) {
    BlockSparseProblem whole(ragged(block, 192 - block, kTokensFirst, true), type, 5);
    whole.draw_valid();
    whole.counts[0] = 0;
    BlockSparseProblem first = whole, second = whole;
    for (int tile = 0; tile < whole.shape.tiles(); ++tile) {
      first.counts[tile] = whole.counts[tile] * (tile % 3) / 2;  // none, half or all
      second.counts[tile] -= first.counts[tile];
      std::copy_n(whole.list(tile) + first.counts[tile], second.counts[tile], second.list(tile));
    }
    const DeviceBlockSparse a(backend(), first), b(backend(), second);
    backend().run(a.op());
    backend().run(b.op());
    backend().run(MergeSoftmax{a.op().out, a.op().log_sum_exp, b.op().out, b.op().log_sum_exp});
    const BlockSparseResult merged = a.result(), expected = run(whole);
    EXPECT_TRUE(whole.matches(expected, 5));
    // No value is over 1. Each side rounds its weights and its output, and the merge rounds again.
    const auto tolerance = static_cast<float>(5 * roundoff(type) + 0x1p-16);
    using testing::FloatNear, testing::Pointwise;
    EXPECT_THAT(merged.out.values, Pointwise(FloatNear(tolerance), expected.out.values));
    EXPECT_THAT(merged.log_sum_exp.values,
                Pointwise(FloatNear(0x1p-14f), expected.log_sum_exp.values));
  }
}

TEST_P(BlockSparseOp, MergingWeighsByPowersOfTwoAndAnEmptyPartChangesNoBit) {
  const DType type = backend().traits().activations;
  for (const auto& [width, padding] : {std::pair{128, kDense}, {72, kStrided}, {5, kMisaligned}}) {
    Matrix first = random_matrix(5, width, type, 1), second = random_matrix(5, width, type, 2);
    std::fill(second[0], second[1], 0.0f);
    std::fill(first[1], first[3], 0.0f);
    std::fill(second[2], second[3], 0.0f);
    const DeviceMatrix out(backend(), first, type, padding), other(backend(), second, type);
    const DeviceArray<float> sums(backend(), {3.5f, -INFINITY, -INFINITY, 1000, -500});
    const DeviceArray<float> others(backend(), {-INFINITY, -7, -INFINITY, 1002, -500});
    backend().run(MergeSoftmax{out.tensor(), sums.data(), other.tensor(), others.data()});
    EXPECT_THAT(sums.read(),
                testing::Pointwise(testing::FloatEq(),
                                   {3.5f, -7.0f, -INFINITY, 1000 + std::log2(5.0f), -499.0f}));
    const Matrix got = out.read();
    Comparison comparison;
    for (int row = 0; const double share : {1.0, 0.0, 1.0, 0.2, 0.5}) {
      for (int i = 0; i < width; ++i) {
        const double mean = share * first[row][i] + (1 - share) * second[row][i];
        comparison.add(row, i, got[row][i], mean,
                       row < 3 ? 0 : roundoff(type) * std::abs(mean) + 0x1p-20);
      }
      ++row;
    }
    EXPECT_TRUE(comparison.result()) << "in rows of " << width;
  }
}

// The problem goes on as `repaired`, whose keys are NaN wherever it does not read them.
void expect_fault(Backend& backend, BlockSparseProblem problem, BlockSparseProblem repaired,
                  const std::string& message) {
  repaired.spoil_unseen();
  problem.k = repaired.k, problem.v = repaired.v;
  const DeviceBlockSparse device(backend, problem);
  EXPECT_EQ(error_of(run_checked(backend, device.op())), message);
  EXPECT_TRUE(repaired.matches(device.result(), 7)) << message;
}

TEST_P(BlockSparseOp, ANumberOutOfRangeIsAnErrorThatNamesIt) {
  for (const int block : {64, 128}) {
    BlockSparseProblem good({2, 2, 2, block + 5, 3 * block, 64, block, kHeadsFirst, true}, kBF16,
                            3);
    good.valid.assign(6, block);
    good.counts[5] = 2, good.list(5)[0] = 0, good.list(5)[1] = 1;
    const std::string list = "the list of batch 1, head 0, query block 1 ";
    for (const int32_t stray : {-1, block == 64 ? INT_MAX : INT_MIN, 0}) {
      const auto beyond = [&](int32_t most) { return stray == 0 ? most + 1 : stray; };
      BlockSparseProblem bad = good, repaired = good;
      bad.list(5)[0] = beyond(2);
      repaired.counts[5] = repaired.list(5)[0] = 1;
      expect_fault(backend(), bad, repaired,
                   list + fmt::format("names key block {}; there are 3", beyond(2)));
      // Each further fault is of a kind that is reported first.
      bad.counts[4] = beyond(3), repaired.counts[4] = 0;
      expect_fault(backend(), bad, repaired,
                   fmt::format("the list of batch 1, head 0, query block 0 has a count of {}; a "
                               "list holds from 0 to 3",
                               beyond(3)));
      bad.valid[4] = beyond(block), repaired.valid[4] = 0;
      expect_fault(
          backend(), bad, repaired,
          fmt::format("key block 1 of batch 1 has {} valid tokens; a block holds from 0 to {}",
                      beyond(block), block));
    }
  }
}

TEST_P(BlockSparseOp, BadOperandsAreErrorsThatNameThem) {
  const DeviceBlockSparse device(backend(), {{1, 2, 1, 5, 70, 64, 64}, kBF16, 2});
  const auto error_with = [&](const std::function<void(BlockSparseAttention&)>& change) {
    BlockSparseAttention op = device.op();
    change(op);
    return error_of(run_checked(backend(), op));
  };
  using Op = BlockSparseAttention;
  EXPECT_THAT(error_with([](Op& op) { op.shape.keys = 71; }), HasSubstr("k is 70 rows of 64 bf16"));
  EXPECT_THAT(error_with([](Op& op) { op.v.stride = 72; }),
              HasSubstr("v is 70 rows of 64 bf16, 72 apart"));
  EXPECT_THAT(error_with([](Op& op) { op.out.dtype = DType::kF16; }),
              HasSubstr("out is 10 rows of 64 f16"));
  EXPECT_THAT(error_with([](Op& op) { op.q.dtype = DType::kF16; }), HasSubstr("q is f16"));
  EXPECT_THAT(error_with([](Op& op) { op.q.data += 2; }), HasSubstr("q does not start on"));
  EXPECT_THAT(error_with([](Op& op) { op.k.data = nullptr; }), HasSubstr("k has no data"));
  EXPECT_THAT(error_with([](Op& op) { op.lists = nullptr; }), HasSubstr("no lists"));
  EXPECT_THAT(error_with([](Op& op) { op.counts = nullptr; }), HasSubstr("no counts"));
  EXPECT_THAT(error_with([](Op& op) { op.list_length = -1; }), HasSubstr("list_length is -1"));
  for (const float scale : {0.0f, -1.0f, INFINITY, NAN}) {
    EXPECT_THAT(error_with([=](Op& op) { op.scale = scale; }), HasSubstr("positive and finite"));
  }
  EXPECT_EQ(error_with([](Op&) {}), "(it succeeded)");
}

TEST_P(BlockSparseOp, AQuerySaysWhichShapesAreSupported) {
  const auto answer = [&](const BlockSparseShape& shape) {
    return error_of(backend().supports_block_sparse(shape));
  };
  EXPECT_EQ(answer({8, 64, 8, 1 << 20, 1 << 20, 128, 128}), "(it succeeded)");
  for (const BlockSparseShape& shape : {BlockSparseShape{},
                                        {1, 4, 3, 64, 64, 64, 64},
                                        {1, 1, 1, 64, 0, 64, 64},
                                        {1, 1, 1, -5, 64, 64, 64},
                                        {1, 1, 1, INT_MAX, 64, 64, 64},
                                        {1 << 20, 1 << 20, 1, 1 << 29, 64, 64, 64}}) {
    EXPECT_FALSE(backend().supports_block_sparse(shape)) << name_of(shape);
  }
  // The CPU takes any sizes.
  for (const auto& [block, head_dim, odd] : {std::tuple{48, 64, "48"}, {64, 20, "20"}}) {
    const BlockSparseProblem problem(ragged(block, head_dim, kTokensFirst, true), kBF16, 4);
    if (GetParam() == "cpu") {
      expect_match(problem);
    } else {
      EXPECT_THAT(answer(problem.shape), HasSubstr(odd));
      const DeviceBlockSparse device(backend(), problem);
      EXPECT_EQ(error_of(run_checked(backend(), device.op())), answer(problem.shape));
    }
  }
}

}  // namespace
}  // namespace lockstep
