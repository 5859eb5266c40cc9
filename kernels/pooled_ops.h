#pragma once

#include <array>
#include <cstdint>

#include "kernels/latent_ops.h"
#include "kernels/plan/pooled_shape.h"

// Attention over a window of rows and over pooled rows, where a row is both key and value. ops.h
// says what holds for all ops, and base/cache_group.h where pooled rows live. In all of these, a
// Rotary pairs neighbours and turns the last of a row's or a head's elements, and no cache has gaps
// between its rows.
//
//   CacheWindow      a token's row, and what it gives to pools -> windowed caches
//   PoolRows         those -> a pooled row, for each token that completes a pool
//   TurnHeads        queries, index queries or outputs -> the same, rotated
//   ScoreIndex and SelectTop, with a rate -> the best pooled rows
//   PooledAttention  queries, the window and the pooled rows -> each head's output

namespace lockstep {

// As TokenPages, for a cache that keeps only a window's pages. An entry of `tables` is where the
// sequence's first page would be, and so may be negative.
struct WindowPages {
  const int32_t* slots = nullptr;  // [tokens]: each token's own; negative for a padding token
  const int32_t* tables = nullptr;
  const PageId* pages = nullptr;

  constexpr int64_t slot(int token, int position) const {
    return int64_t{pages[tables[token] + position / kPageTokens]} * kPageTokens +
           position % kPageTokens;
  }
};

// Each result is rounded once, at its end. A token with a negative slot caches nothing.
struct CacheWindow {
  CacheLatents::Query query;
  // The cache takes the RMS norm of x, rotated.
  struct Row {
    ConstTensor x;                // [tokens, head_dim]
    const float* norm = nullptr;  // [head_dim]
    Rotary rotary;
    const int32_t* slots = nullptr;  // [tokens]
    Tensor cache;                    // [slots, head_dim]
  } row;
  // Optional, and cached as it is.
  struct PoolInputs {
    ConstTensor x;  // [tokens, any], rows on 16 bytes
    const int32_t* slots = nullptr;
    Tensor cache;  // [slots, x.columns]
  } inputs;
  float epsilon = 0;
};

// A token whose position is last_pooled_position() of a row makes that row in each pool. Element by
// element, it is the sum of the tokens' values, weighted by the softmax of their gates plus biases.
// That is RMS-normalised, rotated to the position of the row's first own token, and rounded once.
//
// With `overlap`, values and gates are twice as wide as a row. The tokens of the row before, if
// there is one, give their first halves, and the row's own tokens their second halves.
struct PoolRows {
  struct Pool {
    ConstTensor values, gates;             // columns of CacheWindow's cache of inputs
    const float* position_bias = nullptr;  // [rate, gates.columns]
    const float* norm = nullptr;           // [cache.columns]
    Tensor cache;                          // a pooled cache
  };

  int tokens = 0;
  int rate = 0;
  bool overlap = false;
  std::array<Pool, 2> pools;  // the second is optional
  WindowPages inputs;
  TokenPages pages;  // of the pooled caches
  Rotary rotary;     // its positions are not read
  float epsilon = 0;
};

// Rewrites each head in place, and rounds it once.
struct TurnHeads {
  Tensor x;  // [tokens, heads * head_dim], rows on 16 bytes
  int head_dim = 0;
  Rotary rotary;
  bool backwards = false;  // with the sines negated
  // The head is first divided by sqrt(mean(x^2) + epsilon).
  bool normalize = false;
  float epsilon = 0;
};

// For each head: round(softmax(scale * q . rows^T, sink) * rows), where the sink is one more score,
// with no row. A token's rows are its window, oldest first, and then its pooled rows: those in
// `selected`, or without it all of pooled_rows_at(). The bits depend on the rows and their order
// alone. A padding token gets zeros.
struct PooledAttention {
  PooledShape shape;
  ConstTensor q;       // [tokens, heads * head_dim]
  ConstTensor window;  // [slots, head_dim]
  WindowPages window_pages;
  ConstTensor pooled;  // a pooled cache; absent if shape.rate is 0
  TokenPages pages;    // of `pooled`; without it, only its positions and its sizes count
  // Optional, [tokens, shape.index.selected]: ascending rows, and then any number of -1. An entry
  // that the token may not read counts as -1.
  const int32_t* selected = nullptr;
  const float* sinks = nullptr;  // [heads]
  float scale = 1;
  LatentForm form = LatentForm::kPlanned;
  OpScratch scratch;
  Tensor out;  // [tokens, heads * head_dim]
  // Optional. With rotations, the op gives the bits of three: TurnHeads that normalises a copy of
  // `q`, the attention, and TurnHeads backwards on `out`.
  Rotary rotary;
  float epsilon = 0;
};

}  // namespace lockstep
