#pragma once

#include <cstdint>

#include "base/engine.h"
#include "kernels/latent_ops.h"

// Block-sparse attention over tensors that the caller holds. ops.h says what holds for all ops.

namespace lockstep {

enum class HeadOrder : uint8_t {
  kHeadsFirst,   // [batch, head, token, head_dim]
  kTokensFirst,  // [batch, token, head, head_dim]
};

struct BlockSparseShape {
  int batch = 0;
  int heads = 0;
  int kv_heads = 0;  // divides `heads`
  int queries = 0;   // tokens; the last block of either kind may be short
  int keys = 0;
  int head_dim = 0;
  int block = 0;  // tokens in a block of queries or of keys
  HeadOrder order = HeadOrder::kHeadsFirst;
  bool causal = false;  // query i sees keys up to i + keys - queries

  constexpr int query_blocks() const { return ceil_div(queries, block); }
  constexpr int key_blocks() const { return ceil_div(keys, block); }
  constexpr int64_t tiles() const { return int64_t{batch} * heads * query_blocks(); }

  bool operator==(const BlockSparseShape&) const = default;
};

// out = round(softmax(scale * q * keys^T) * values), over the listed blocks in their order. A query
// that sees no key gets zeros, and a log-sum-exp of -inf. Keys that no query sees can hold
// anything, NaN included.
struct BlockSparseAttention {
  BlockSparseShape shape;
  ConstTensor q, k, v;              // rows of head_dim in shape.order, with no gaps
  const int32_t* lists = nullptr;   // [batch, heads, query blocks, list_length]
  const int32_t* counts = nullptr;  // [batch, heads, query blocks]: the entries that count
  int list_length = 0;
  const int32_t* valid = nullptr;  // [batch, key blocks], optional: leading tokens that count
  float scale = 1;
  Tensor out;                    // like q
  float* log_sum_exp = nullptr;  // one for each row of q, in base 2; optional
  int32_t* fault = nullptr;      // where an index, a count or a length out of range is reported
  OpScratch scratch;
  Admission admission = Admission::kStable;
};

// Joins attention over two disjoint sets of keys, by softmax_merge.
struct MergeSoftmax {
  Tensor out;                    // [rows, head_dim]: the first result, and then the joined one
  float* log_sum_exp = nullptr;  // [rows], likewise
  ConstTensor other;
  const float* other_log_sum_exp = nullptr;
};

}  // namespace lockstep
