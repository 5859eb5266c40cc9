#pragma once

#include <cstdint>

#include "base/cache_group.h"
#include "base/gating.h"
#include "base/sampling.h"
#include "kernels/plan/attention_plan.h"
#include "kernels/plan/matmul_shape.h"
#include "kernels/tensor.h"

// Every operation that a model can ask of a backend. Pointers are into the backend's memory.
//
// Activations have the backend's activation type. Arithmetic is float32, and "round" means to that
// type. No output row depends on the other rows of the call, or on how many there are.

namespace lockstep {

// Fills a tensor with dummy_value() of each element's index in the unsharded tensor.
struct FillDummy {
  Tensor out;  // any type that the backend stores
  uint64_t key = 0;
  int64_t first_row = 0;  // of `out` in the unsharded tensor
  float centre = 0;
  float spread = 0;
  // Where `out` is cut from wider rows: its first column, and how many columns it leaves out.
  int first_column = 0;
  int other_columns = 0;

  constexpr int64_t index(int row, int column) const {
    return (first_row + row) * (out.columns + other_columns) + first_column + column;
  }
};

// Rounds each block of `values` by quantize_block(). `out` is in the layout that checkpoints have.
struct Quantize {
  ConstTensor values;  // float32 or the activation type
  Tensor out;          // as many rows and columns, in a blocked type
};

// Puts rows in the layout that checkpoints have into a weight, which has the backend's.
struct StoreBlocks {
  ConstTensor blocks;
  Tensor weight;  // the same type and columns
  int first_row = 0;
};

// out[t] = table[id(t)]. A negative id i stands for fed[-1 - i].
struct Embed {
  ConstTensor table;             // [vocab, hidden], a weight type
  const TokenId* ids = nullptr;  // [tokens]
  const TokenId* fed = nullptr;
  Tensor out;  // [tokens, hidden]

  // A step whose exchanges were aborted leaves any number in `fed`. The step queued behind it is
  // void too, but must not fault the device, which is needed for the next replica.
  constexpr TokenId id(int token) const {
    const TokenId meant = ids[token] < 0 ? fed[-1 - ids[token]] : ids[token];
    return meant >= 0 && meant < table.rows ? meant : 0;
  }
};

// out[i] = x[rows[i]].
struct GatherRows {
  ConstTensor x;
  const int32_t* rows = nullptr;  // [out.rows]
  Tensor out;
};

// residual = round(residual + x), if there is an x.
// out = round(residual / sqrt(mean(residual^2) + epsilon) * weight).
struct AddNorm {
  ConstTensor x;                  // [tokens, hidden], optional
  Tensor residual;                // [tokens, hidden]
  const float* weight = nullptr;  // [hidden]
  float epsilon = 0;
  Tensor out;  // [tokens, hidden]; may be x
};

// out = round(x * weight^T). An element does not depend on the weight's other rows either, except
// that a router's shape decides its input_segments().
struct Matmul {
  ConstTensor x;       // [tokens, inputs]
  ConstTensor weight;  // [outputs, inputs], a weight type; no queued op may be writing it
  Tensor out;          // [tokens, outputs]; float32 skips the rounding
  ConstTensor paired;  // optional: further rows of `weight`, in any weight type; `out` has both
  MatmulRole role = MatmulRole::kQkv;
  // With several, x is [tokens, groups * inputs], and each equal run of the weight's rows takes its
  // own run of x. Runs are whole BackendTraits::block_tile, and nothing is paired or fused.
  int groups = 1;
};

inline MatmulShape shape_of(const Matmul& op, Epilogue epilogue = Epilogue::kStore) {
  return {op.weight.rows, op.weight.columns, op.out.dtype,   op.weight.dtype,
          op.role,        epilogue,          op.paired.rows, op.paired ? op.paired.dtype : DType{},
          op.groups};
}

// The bits of `product` and then SwiGlu. `product.out` is scratch, and may end up holding anything.
struct GatedMatmul {
  Matmul product;
  Tensor out;  // [tokens, outputs / 2]
  Gating gating;
};

// The bits of `product` and then Nominate. `product.out` is float32 scratch, likewise.
struct NominatingMatmul {
  Matmul product;
  TokenId first_id = 0;
  Tensor out;  // [tokens, 2] float32
};

// x = round(x + bias).
struct AddBias {
  Tensor x;                     // [tokens, outputs]
  const float* bias = nullptr;  // [outputs]
};

// out = round(the gating of gate and up). An element depends on nothing but those two.
struct SwiGlu {
  ConstTensor gate_up;  // [tokens, 2 * width]: all of gate, then all of up
  Tensor out;           // [tokens, width]
  Gating gating;
};

// One layer's keys and values, each [pages * kv_heads * kPageTokens, head_dim] with no gaps between
// rows. Slot s of KV head h is row cache_row(s, h, kv_heads).
// They have the activation type, or are e4m3, in which case a stored number stands for itself times
// its half's scale.
struct KvCache {
  Tensor keys;
  Tensor values;
  float key_scale = 1;
  float value_scale = 1;
};

// A slot is page * kPageTokens + position % kPageTokens.
constexpr int64_t cache_row(int slot, int head, int kv_heads) {
  return (int64_t{slot / kPageTokens} * kv_heads + head) * kPageTokens + slot % kPageTokens;
}

// Normalises (if there are weights) and rotates each query and key head, rounding once at the end.
// Queries are rewritten in place; keys and values go to the cache. If it has no values, neither
// has `qkv`. Rotations narrower than a head turn its first elements, by halves of that part.
struct RopeCache {
  AttentionShape shape;
  Tensor qkv;                         // [tokens, (heads + 2 * kv_heads) * head_dim]
  const float* query_norm = nullptr;  // [head_dim], optional
  const float* key_norm = nullptr;    // [head_dim], optional
  float epsilon = 0;
  ConstTensor rotations;               // [positions, rotated] float32: cosines, then sines
  const int32_t* positions = nullptr;  // [tokens]
  const int32_t* slots = nullptr;      // [tokens]; a token with a negative slot is skipped
  KvCache cache;
};

// out = round(softmax(q * keys^T / sqrt(head_dim)) * values), causal and within the shape's window.
// Rows that the plan does not name are left alone. Slots that no query may see can hold anything.
struct Attention {
  AttentionShape shape;
  ConstTensor q;  // [tokens, heads * head_dim]
  KvCache cache;
  int32_t* plan = nullptr;  // AttentionPlan::words; the op counts in it, and leaves it as it was
  AttentionLaunch launch;
  float* partials = nullptr;  // scratch of partial_floats(shape) for each partial slot
  Tensor out;                 // [tokens, heads * head_dim]
};

// The bits of `rope` and then `attention`, which has the same shape and cache, and whose q is the
// start of rope.qkv. That may end up holding anything. The tokens with slots are those of the plan.
// No sequence reads a slot that another writes, and no op queued since the plan was copied to the
// backend writes this cache, so earlier positions can be fetched ahead of time.
struct RopeAttention {
  RopeCache rope;
  Attention attention;
};

struct Draw {
  Sampling sampling;
  int32_t position = 0;   // of the token being drawn
  TokenId forced = -1;    // if not negative, the token to score in place of drawing
  int32_t logprobs = -1;  // if not negative, score the token and this many of the likeliest
};

struct DrawScores {
  float logprob;
  // Best first. Where the row has too few tokens above -inf, the rest of the ids asked for are -1.
  TokenId top_ids[kMaxLogprobs];
  float top_logprobs[kMaxLogprobs];
};

// Draws one token from each row by the rule in sampling_rule.h.
struct Sample {
  ConstTensor logits;            // [rows, vocab] float32
  const Draw* draws = nullptr;   // [rows]
  TokenId* ids = nullptr;        // [rows]
  DrawScores* scores = nullptr;  // [rows]; only what a draw asks for is written
  // Optional, like `logits`. Tokens are then drawn from this, and still scored by those.
  ConstTensor adjusted;
};

// Greedy Sample in two halves, for logits that are split by vocabulary. Each rank nominates the
// best of its slice, and the nominations are gathered in place of the logits.
struct Nominate {
  ConstTensor logits;    // [rows, slice] float32
  TokenId first_id = 0;  // of the slice; every id is below 2^24
  Tensor out;            // [rows, 2] float32: the cleaned logit, and its id
};

struct Elect {
  ConstTensor nominations;  // [rows, 2 * slices] float32
  TokenId* ids = nullptr;   // [rows]
};

}  // namespace lockstep
