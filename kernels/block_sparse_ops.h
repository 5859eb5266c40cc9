#pragma once

#include <cstdint>

#include "kernels/latent_ops.h"

// Block-sparse attention over tensors that the caller holds. ops.h says what holds for all ops.
// block_sparse_checks.h turns bad input into errors.

namespace lockstep {

enum class Admission;  // of base/engine.h, which nvcc cannot compile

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

  constexpr int64_t scratch_bytes() const { return 256 + 4 * tiles(); }

  bool operator==(const BlockSparseShape&) const = default;
};

// A number out of range in an op's lists, which only the device can see. Of several, the one with
// the least `bits` is reported.
struct BlockSparseFault {
  enum Kind : uint8_t {
    kLength,  // valid[place] is not from 0 to shape.block; the block counts as empty
    kCount,   // counts[place] is not from 0 to list_length; the list counts as empty
    kIndex,   // an entry that counts in list `place` names no key block; it is skipped
    kNone,
  };
  static constexpr int64_t kMostPlaces = 1 << 30;

  uint64_t bits = ~uint64_t{0};

  static constexpr BlockSparseFault of(Kind kind, int place, int32_t value) {
    return {uint64_t{kind} << 62 | static_cast<uint64_t>(place) << 32 |
            static_cast<uint32_t>(value)};
  }
  constexpr Kind kind() const { return static_cast<Kind>(bits >> 62); }
  constexpr int place() const { return static_cast<int>((bits >> 32) % kMostPlaces); }
  constexpr int32_t value() const { return static_cast<int32_t>(bits); }
};

// out = round(softmax(scale * q * keys^T) * values), over the listed blocks in their order. A query
// that sees no key gets zeros, and a log-sum-exp of -inf. A block that is listed twice counts
// twice. Keys and values that are past their block's valid length, or in no list, can hold
// anything, NaN included.
struct BlockSparseAttention {
  BlockSparseShape shape;
  ConstTensor q, k, v;              // rows of head_dim in shape.order, with no gaps, on 16 bytes
  const int32_t* lists = nullptr;   // [batch, heads, query blocks, list_length]
  const int32_t* counts = nullptr;  // [batch, heads, query blocks]: the entries that count
  int list_length = 0;
  const int32_t* valid = nullptr;     // [batch, key blocks], optional: leading tokens that count
  float scale = 1;                    // positive and finite
  Tensor out;                         // like q
  float* log_sum_exp = nullptr;       // one for each row of q, in base 2; optional
  BlockSparseFault* fault = nullptr;  // in the backend's memory; every call overwrites it
  OpScratch scratch;                  // at least shape.scratch_bytes()
  Admission admission{};              // stable
};

// Joins attention over two disjoint sets of keys, by softmax_merge.
struct MergeSoftmax {
  Tensor out;                    // [rows, head_dim]: the first result, and then the joined one
  float* log_sum_exp = nullptr;  // [rows], likewise
  ConstTensor other;
  const float* other_log_sum_exp = nullptr;
};

}  // namespace lockstep
