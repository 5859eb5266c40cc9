#pragma once

#include <functional>
#include <vector>

#include "kernels/key_block_ops.h"
#include "tests/kernels/matrix/latent_parts.h"
#include "tests/kernels/matrix/paged_batch.h"

// The inputs of the ops in key_block_ops.h, for every token of some sequences.

namespace lockstep {

std::string name_of(const KeyBlockShape& shape);

struct KeyBlockSetup {
  PagesSetup pages;
  int64_t scratch_bytes = kWholeScratch;
  Range heads;  // that a rank holds: whole groups, or part of one. Empty: all
};

// The columns of `known` that belong to some of its `heads`.
TokenResults of_heads(const TokenResults& known, int heads, Range held);

enum class IndexValues {
  kRandom,
  kWhole,  // small whole numbers, so that scores are exact and often equal
  // A query's scores are all equal but for the roundings of their sums, which so decide its list.
  kEqualButForRounding,
};

// Its heads are the shape's KV heads.
struct BlockChoiceProblem {
  BlockChoiceProblem(const KeyBlockShape& shape, DType type, const std::vector<int>& lengths,
                     IndexValues values = IndexValues::kRandom);

  // A token's result is its lists, side by side.
  TokenResults run(Backend& backend, const TokenRuns& runs, const KeyBlockSetup& setup = {}) const;

  // Whether every `step`-th result is a best choice by a float64 reference's scores.
  testing::AssertionResult matches(const TokenResults& results, int step = 1) const;

  KeyBlockShape shape;
  DType type;
  IndexValues values;
  std::vector<Matrix> keys;

 private:
  Matrix query(BatchToken token) const;
  std::vector<Estimate> scores(BatchToken token, const float* head) const;
};

struct KeyBlockProblem {
  // Random keys and values, and queries whose scores are a few units apart.
  KeyBlockProblem(const KeyBlockShape& shape, DType type, const std::vector<int>& lengths);

  // Expects zeros for padding tokens.
  TokenResults run(Backend& backend, const TokenRuns& runs, const KeyBlockSetup& setup = {}) const;

  // Compares every `step`-th result with a float64 reference under a dense mask.
  testing::AssertionResult matches(const TokenResults& results, int step = 1) const;

  KeyBlockShape shape;
  DType type;
  std::vector<Matrix> sequences;  // a row has each KV head's value, and then its key
  // By default, as many random blocks as fit, ascending and up to the token's own.
  std::function<std::vector<int32_t>(BatchToken, int kv_head)> list;

 private:
  Matrix query(BatchToken token) const;
};

}  // namespace lockstep
