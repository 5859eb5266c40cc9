#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tests/kernels/matrix/latent_parts.h"
#include "tests/kernels/matrix/paged_batch.h"

// What the tests of LatentAttention and of PooledAttention share: rows, lists and the reference.

namespace lockstep {

enum class Latents {
  kDense,
  // Each has one element that is not zero. An output then comes from few rows, so that one row
  // too many or too few among thousands is still far more than rounding.
  kOneHot,
};

// Rows whose first `latent` columns are of that kind.
Matrix random_latents(int rows, int columns, int latent, DType type, uint64_t seed, Latents kind);

// Up to `count` different numbers under `end`, ascending.
std::vector<int32_t> random_list(int count, int end, uint64_t seed);

// Each token's list, filled to `room` entries with -1. Without `list` it has one entry in all.
std::vector<int32_t> stack_lists(const PagedBatch& batch, int room,
                                 const std::function<std::vector<int32_t>(BatchToken)>& list);

// Expects zeros for padding tokens, and the same bits for a token that is in the batch twice.
TokenResults results_of(const PagedBatch& batch, const Matrix& out);

// Of one token.
struct AttentionInputs {
  Matrix q;  // a row for each head
  std::vector<const float*> rows;
  int values = 0;  // the first columns of a row
  double scale = 1;
  DType type = DType::kF32;
  std::span<const float> sinks;  // optional
};

// Compares every `step`-th result with a float64 reference.
testing::AssertionResult match_attention(
    const TokenResults& results, int step,
    const std::function<AttentionInputs(BatchToken)>& inputs_of);

}  // namespace lockstep
