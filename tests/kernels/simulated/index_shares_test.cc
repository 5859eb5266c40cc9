#include <gtest/gtest.h>

#include "tests/kernels/matrix/latent_parts.h"
#include "tests/kernels/matrix/paged_batch.h"
#include "tests/kernels/simulated/gpu/simulated_backend.h"

namespace lockstep {
namespace {

constexpr int kHeadDim = 128;

// Each token's row of scores, masked.
TokenResults scores_on(const GpuFacts& gpu, int heads, const Matrix& keys, const TokenRuns& runs) {
  const std::unique_ptr<Backend> backend = open_simulated_backend(gpu);
  const PagedBatch batch(*backend, {&keys, 1}, runs, {});
  const auto random_rows = [&](int columns) {
    return batch.stack(columns, [&](BatchToken token) {
      return random_matrix(1, columns, DType::kBF16, token.seed() + columns);
    });
  };
  const DeviceMatrix q(*backend, random_rows(heads * kHeadDim), DType::kBF16, kDense);
  const DeviceMatrix weights(*backend, random_rows(heads), DType::kBF16, kDense);
  const DeviceMatrix out(*backend, Matrix(batch.size(), keys.rows), DType::kF32, kDense);
  backend->run(ScoreIndex{q.tensor(), weights.tensor(), batch.cache().tensor(), batch.pages(), 0.3f,
                          out.tensor()});
  const Matrix got = out.read();
  TokenResults results;
  for (int t = 0; t < batch.size(); ++t) {
    const BatchToken token = batch.tokens()[t];
    if (!token.is_padding()) results.emplace(token, got.slice_rows({t, t + 1}));
  }
  return results;
}

// A real card gives a block of the op tests a tile or two. With few multiprocessors a block takes
// several runs, and goes round its ring within each.
TEST(IndexShares, BothKernelsGiveTheSameBitsHoweverTheWorkIsShared) {
  const Matrix keys = random_matrix(1000, kHeadDim, DType::kBF16, 1);
  const TokenRuns runs = {{0, 620, 27}, {0, 999}, {kNoSequence, 0}, {0, 3, 2}, {0, 894, 6}};
  for (const int heads : {32, 64}) {
    const TokenResults known = scores_on({40, 99 << 10, 86, GpuCode::kSm80}, heads, keys, runs);
    for (const GpuCode code : {GpuCode::kSm90, GpuCode::kSm90a}) {
      for (const int multiprocessors : {1, 3}) {
        const GpuFacts gpu{multiprocessors, 227 << 10, 90, code};
        EXPECT_TRUE(agree(scores_on(gpu, heads, keys, runs), known))
            << heads << " heads on " << multiprocessors << " multiprocessors, "
            << (code == GpuCode::kSm90a ? "with" : "without") << " wgmma";
      }
    }
  }
}

}  // namespace
}  // namespace lockstep
