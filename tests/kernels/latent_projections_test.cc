#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/projection_problem.h"

namespace lockstep {
namespace {

// In the last three, a head's rows start in the middle of a tile of the CPU's.
constexpr LatentShape kShapes[] = {
    small_latents(3, 48, 16),  small_latents(2, 144, 80), real_latents(2),
    real_latents(1, 192, 256), {3, 37, 6, 11, 7},         {3, 256, 2, 21, 13},
    {2, 160, 4, 5, 35},
};

class LatentProjectionOps : public OnEachDevice {
 protected:
  DType type() const { return backend().traits().activations; }

  // Those that the backend holds and that a checkpoint can have: only FP8 has partial blocks.
  std::vector<DType> weight_types(const LatentShape& shape) const {
    std::vector<DType> types = {DType::kF32, DType::kBF16, DType::kF16};
    types.insert(types.end(), std::begin(kBlockedTypes), std::end(kBlockedTypes));
    std::erase_if(types, [&](DType stored) {
      return backend().weight_type(stored) != stored ||
             (stored != DType::kFP8 && shape.latent % format_of(stored).values != 0);
    });
    return types;
  }
};
LS_ON_EACH_DEVICE(LatentProjectionOps);

TEST_P(LatentProjectionOps, EveryWeightTypeMatchesTheReferenceForOneTokenAsForMany) {
  constexpr int kTokens = 35;
  for (const LatentShape& shape : kShapes) {
    if (!has_kernels(backend(), shape)) continue;
    for (const DType stored : weight_types(shape)) {
      SCOPED_TRACE(name_of(shape) + ", " + name_of(stored));
      const ProjectionProblem problem(shape, type(), stored, kTokens,
                                      shape.heads == 2 ? Pairing::kHalves : Pairing::kNeighbours);
      const Matrix all = problem.run(backend(), {0, kTokens});
      EXPECT_TRUE(problem.matches(all));
      for (const Range tokens : {Range{kTokens - 1, kTokens}, Range{3, 12}}) {
        EXPECT_TRUE(same_bits(problem.run(backend(), tokens), all.slice_rows(tokens)));
      }
    }
  }
}

TEST_P(LatentProjectionOps, BlocksMayHaveAnyFiniteScale) {
  const LatentShape shape = real_latents(2, 16, 32);
  for (const DType stored : kBlockedTypes) {
    const ProjectionProblem problem(shape, type(), stored, 3, Pairing::kHalves, Scales::kAnyFinite);
    EXPECT_TRUE(problem.matches(problem.run(backend(), {0, 3}))) << name_of(stored);
  }
}

TEST_P(LatentProjectionOps, EveryTokenCountGivesTheSameBits) {
  for (const LatentShape& shape : {small_latents(3, 48, 80), LatentShape{3, 96, 6, 11, 7}}) {
    if (!has_kernels(backend(), shape)) continue;
    for (const DType stored : {DType::kBF16, DType::kFP8, DType::kQ5_0}) {
      SCOPED_TRACE(name_of(shape) + ", " + name_of(stored));
      const ProjectionProblem problem(shape, type(), stored, kMostTokens);
      EXPECT_TRUE(problem.matches(
          at_every_token_count([&](Range tokens) { return problem.run(backend(), tokens); })));
    }
  }
}

// A padding token's inputs are whatever memory held.
TEST_P(LatentProjectionOps, ATokenOfNaNSpoilsNoOther) {
  ProjectionProblem problem(small_latents(2), type(), DType::kBF16, 20);
  Matrix expected = problem.run(backend(), {0, 20});
  for (Matrix* matrix : {&problem.q, &problem.latents, &expected}) {
    std::fill((*matrix)[7], (*matrix)[8], NAN);
  }
  EXPECT_TRUE(same_bits(problem.run(backend(), {0, 20}), expected));
}

TEST_P(LatentProjectionOps, ARanksHeadsHaveTheBitsOfTheWhole) {
  constexpr Range kTokens{0, 10};
  for (const LatentShape& shape : {small_latents(7, 16, 48), LatentShape{7, 96, 6, 11, 7}}) {
    if (!has_kernels(backend(), shape)) continue;
    for (const DType stored : weight_types(shape)) {
      const ProjectionProblem problem(shape, type(), stored, kTokens.end);
      const Matrix whole = problem.run(backend(), kTokens);
      const Matrix values = whole.slice_columns({shape.heads * shape.row(), whole.columns});
      for (const Range heads : {Range{0, 1}, Range{1, 4}, Range{5, 7}}) {
        EXPECT_TRUE(same_bits(problem.slice(heads).run(backend(), kTokens),
                              side_by_side(whole.slice_columns(heads.scaled(shape.row())),
                                           values.slice_columns(heads.scaled(shape.value)))))
            << name_of(shape) << ", " << name_of(stored) << ", from head " << heads.begin;
      }
    }
  }
}

TEST_P(LatentProjectionOps, AWholeLayerOfARealModelMatchesTheReference) {
  if (GetParam() != "cuda") GTEST_SKIP() << "too large for anything but a GPU";
  constexpr int kTokens = 262;  // a block goes round its ring twice, and ends in a short tile
  for (const LatentShape& shape : {real_latents(64, 192, 256), real_latents(128)}) {
    for (const DType stored : {DType::kBF16, DType::kFP8}) {
      SCOPED_TRACE(name_of(shape) + ", " + name_of(stored));
      const ProjectionProblem problem(shape, type(), stored, kTokens);
      const Matrix all = problem.run(backend(), {0, kTokens});
      EXPECT_TRUE(problem.matches(all, 87));
      for (const Range tokens : {Range{0, 1}, Range{100, 228}, Range{190, kTokens}}) {
        EXPECT_TRUE(same_bits(problem.run(backend(), tokens), all.slice_rows(tokens)));
      }
    }
  }
}

}  // namespace
}  // namespace lockstep
