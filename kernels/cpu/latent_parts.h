#pragma once

#include <cstdint>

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

// `page` counts from the start of the token's sequence, and is under pages_in_context(). The last
// one also masks the columns past the context.
void score_index_page(const ScoreIndex& op, int token, int page);
inline int pages_in_context(const TokenPages& pages) {
  return ceil_div(pages.context, kPageTokens);
}

// Enough to pay for widening a head's weights, and few enough for their rows to stay in a cache.
inline constexpr int kProjectedTokens = 96;

// `tokens` has at most kProjectedTokens.
void absorb_head(const AbsorbQueries& op, int head, Range tokens);
void expand_head(const ExpandValues& op, int head, Range tokens);

// Heads that share each value as it is loaded.
inline constexpr int kLatentHeadGrain = 4;

// Head h of token t is query t * heads + h.
void attend_latents(const LatentAttention& op, Range queries);

}  // namespace lockstep::cpu
