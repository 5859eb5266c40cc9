#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "base/range.h"
#include "kernels/latent_ops.h"

// Parts of the ops in latent_ops.h, each run by one thread. How an op is cut into parts changes no
// bit.

namespace lockstep::cpu {

void cache_latents_row(const CacheLatents& op, int row);
void rotate_heads_row(const RotateHeads& op, int row);
void select_top_row(const SelectTop& op, int row);

// Rotates the first rotary.size() elements of `x` in place.
void rotate(const Rotary& rotary, int token, float* x);
void rotate_to(const Rotary& rotary, int position, float* x, bool backwards = false);

// Scores kPageTokens keys. `page` counts from the token's first key, and is under pages_of_keys().
// The last one also masks the columns past the context.
void score_index_page(const ScoreIndex& op, int token, int page);
inline int pages_of_keys(const ScoreIndex& op) {
  return std::max(1, ceil_div(op.pages.context / op.rate, kPageTokens));
}

// Enough to pay for widening a head's weights, and few enough for their rows to stay in a cache.
inline constexpr int kProjectedTokens = 96;

// `tokens` has at most kProjectedTokens.
void absorb_head(const AbsorbQueries& op, int head, Range tokens);
void expand_head(const ExpandValues& op, int head, Range tokens);

// Heads that share each value as it is loaded.
inline constexpr int kLatentHeadGrain = 4;

// Some heads of one token, over rows that are keys and whose first out.columns are values.
struct RowAttention {
  std::span<const float* const> rows;
  ConstTensor q;  // [heads, the width of a row]
  float scale = 1;
  const float* sinks = nullptr;  // [heads], optional
  Tensor out;                    // [heads, any]
};
void attend_rows(const RowAttention& work);

// Head h of token t is query t * heads + h. Calls use(token, first head, count) for each token.
template <class Use>
void for_each_token(Range queries, int heads, const Use& use) {
  for (int64_t query = queries.begin; query < queries.end;) {
    const auto head = static_cast<int>(query % heads);
    const auto count = static_cast<int>(std::min<int64_t>(heads - head, queries.end - query));
    use(static_cast<int>(query / heads), head, count);
    query += count;
  }
}

// Calls use(row) for each of a token's first `visible` rows, or for those of them that are in its
// list of `room` entries.
template <class Use>
void for_each_attended(const int32_t* lists, int room, int token, int visible, const Use& use) {
  for (int i = 0; i < (lists ? room : visible); ++i) {
    const int row = lists ? lists[int64_t{token} * room + i] : i;
    if (row < 0 || row >= visible) return;
    use(row);
  }
}

void attend_latents(const LatentAttention& op, Range queries);

}  // namespace lockstep::cpu
