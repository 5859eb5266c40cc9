#pragma once

#include <cstddef>
#include <cstdint>

#include "base/cache_group.h"
#include "kernels/plan/latent_shape.h"
#include "kernels/tensor.h"

// The operations of latent attention and of its indexer. ops.h says what holds for all ops.
//
//   CacheLatents     a token's latent, rotary part and index key -> the caches
//   RotateHeads      index queries -> the same, rotated
//   ScoreIndex       those and the index keys -> a score for each earlier position
//   SelectTop        scores -> the best positions
//   AbsorbQueries    queries -> the space of the cached rows
//   LatentAttention  those and the rows, all or selected -> a latent for each head
//   ExpandValues     those latents -> each head's output

namespace lockstep {

// Which of `size` elements turn together by angle i.
enum class Pairing : uint8_t {
  kHalves,      // i and i + size / 2
  kNeighbours,  // 2i and 2i + 1
};

// Turns each pair (a, b) into (a * cos - b * sin, b * cos + a * sin), where it lies.
struct Rotary {
  ConstTensor rotations;               // [positions, size] float32: cosines, then sines
  const int32_t* positions = nullptr;  // [tokens]
  Pairing pairing = Pairing::kHalves;

  constexpr int size() const { return rotations.columns; }
  constexpr int first_of(int pair) const { return pairing == Pairing::kHalves ? pair : 2 * pair; }
  constexpr int second_of(int pair) const {
    return pairing == Pairing::kHalves ? pair + size() / 2 : 2 * pair + 1;
  }
};

// Where each token finds its sequence in a cache that has one row for each slot. The tokens of a
// sequence are neighbours, at consecutive positions, and have the same entry in `tables`. Slots
// past a token's position can hold anything, NaN included, and change nothing for it.
struct TokenPages {
  const int32_t* positions = nullptr;  // [tokens]
  const int32_t* tables = nullptr;     // [tokens], indices into `pages`; negative: a padding token
  const PageId* pages = nullptr;
  // These two only size the launch. A graph records the most that any of its replays will have.
  int context = 0;      // above every position
  int longest_run = 1;  // of the tokens of one sequence; any positive number is correct

  constexpr bool is_padding(int token) const { return tables[token] < 0; }
  constexpr int64_t slot(int token, int position) const {
    return int64_t{pages[tables[token] + position / kPageTokens]} * kPageTokens +
           position % kPageTokens;
  }
  // In a pooled cache of the same pages.
  constexpr int64_t pooled_slot(int token, int row, int rate) const {
    const int position = last_pooled_position(row, rate);
    return int64_t{pages[tables[token] + position / kPageTokens]} * pooled_rows_per_page(rate) +
           position % kPageTokens / rate;
  }
  constexpr TokenPages from(int token) const {
    return {positions + token, tables + token, pages, context, longest_run};
  }
};

// Memory that an op may use as it likes, on 256 bytes. It holds anything before and after. Give
// BackendTraits::attention_partial_bytes.
struct OpScratch {
  std::byte* data = nullptr;
  int64_t bytes = 0;
};

// Normalises a token's low-rank projections, and caches what later tokens need. Each result is
// rounded once, at its end. A token with a negative slot caches nothing.
struct CacheLatents {
  // Optional, and rewritten in place with its RMS norm.
  struct Query {
    Tensor x;                     // [tokens, rank]
    const float* norm = nullptr;  // [rank]
  };
  // The cache takes the RMS norm of the latent, and then the rotary part, rotated.
  struct Latent {
    ConstTensor x;                // [tokens, latent + rotary.size()]
    const float* norm = nullptr;  // [latent]
    Rotary rotary;
    Tensor cache;  // [slots, x.columns], with no gaps between rows
  };
  // Optional. The cache takes (x - mean) / sqrt(variance + epsilon) * norm + bias, of which the
  // first rotary.size() elements are rotated.
  struct IndexKey {
    ConstTensor x;                // [tokens, head_dim]
    const float* norm = nullptr;  // [head_dim]
    const float* bias = nullptr;  // [head_dim]
    Rotary rotary;
    Tensor cache;  // [slots, head_dim], with no gaps between rows
  };

  Query query;
  Latent latent;
  IndexKey index;
  float epsilon = 0;
  const int32_t* slots = nullptr;  // [tokens]
};

// Rotates the first rotary.size() elements of each head in place, and rounds them.
struct RotateHeads {
  Tensor x;  // [tokens, heads * head_dim]
  int head_dim = 0;
  Rotary rotary;
};

// out[t, s] = scale * sum over h of weights[t, h] * max(q[t, h] . keys[slot of s], 0), for each s
// up to the token's position. Nothing is rounded. A padding token's row may end up holding
// anything.
struct ScoreIndex {
  ConstTensor q;        // [tokens, heads * head_dim]
  ConstTensor weights;  // [tokens, heads]
  ConstTensor keys;     // [slots, head_dim], with no gaps between rows
  TokenPages pages;
  float scale = 1;
  Tensor out;  // [tokens, at least pages.context] float32, rows on 16 bytes
  // Columns past a token's position become -inf. Without this they may end up holding anything.
  bool mask = true;
  // Above 1, `keys` is a pooled cache. A token then scores its pooled_rows_at(), which may be none,
  // and `out` needs only pages.context / rate columns.
  int rate = 1;
};

enum class TopOrder : uint8_t {
  kByScore,  // best first
  kByIndex,  // ascending
};

// The indices of the `k` best scores of each row. The higher score is better, and then the lower
// index; -0 equals +0, -inf is a score like any other, and NaN is never taken. Where a row has too
// few, -1 fills the end of its result.
struct SelectTop {
  ConstTensor scores;             // [rows, any] float32, with any stride
  const int32_t* last = nullptr;  // [rows], optional; a row's columns after this one do not count
  int k = 0;                      // from 1 to kMaxSelected
  TopOrder order = TopOrder::kByScore;
  int32_t* out = nullptr;  // [rows, k]
  OpScratch scratch;
  int rate = 1;  // a row with a `last` counts its first pooled_rows_at(last, rate) columns
};

// Each head's `plain` rows of key weights, and then its `value` rows of value weights. A blocked
// type stays so in memory; its values are rounded to the activation type as they are read, and
// activations are never quantised.
struct LatentProjections {
  LatentShape shape;
  ConstTensor weight;  // [heads * (plain + value), latent]; no queued op may be writing it

  constexpr int first_key_row(int head) const { return head * (shape.plain + shape.value); }
  constexpr int first_value_row(int head) const { return first_key_row(head) + shape.plain; }
};

// For each head: round(its plain part * its key weights), and then its rotary part, rotated and
// rounded. A dot product of that with a cached row is the head's score.
struct AbsorbQueries {
  LatentProjections projections;
  ConstTensor q;  // [tokens, heads * (plain + rotary)]
  Rotary rotary;
  Tensor out;  // [tokens, heads * shape.row()]
};

// For each head: round(its latent * its value weights^T).
struct ExpandValues {
  LatentProjections projections;
  ConstTensor x;  // [tokens, heads * latent]
  Tensor out;     // [tokens, heads * value]
};

// For each head: round(softmax(scale * q . rows^T) * the rows' latents). A token's rows are its
// list in `selected`, or without one, every position up to its own. The bits depend on the rows and
// their order alone: not on where they are cached, nor on whether a list named them. A token with
// no rows, as a padding token is, gets zeros.
struct LatentAttention {
  LatentShape shape;
  ConstTensor q;      // [tokens, heads * shape.row()]
  ConstTensor cache;  // [slots, shape.row()], with no gaps between rows
  TokenPages pages;
  // Optional, [tokens, shape.index.selected]: ascending positions, and then any number of -1. An
  // entry past the token's position counts as -1.
  const int32_t* selected = nullptr;
  float scale = 1;
  LatentForm form = LatentForm::kPlanned;
  OpScratch scratch;
  Tensor out;  // [tokens, heads * latent]
};

}  // namespace lockstep
