#pragma once

#include <cstdint>

#include "kernels/latent_ops.h"
#include "kernels/ops.h"
#include "kernels/plan/key_block_shape.h"

// Attention over chosen blocks of a paged cache. ops.h says what holds for all ops. RopeCache fills
// both caches; the indexer's is that of one KV head with no values.
//
//   ChooseKeyBlocks    index queries and keys -> a list of blocks for each token and KV head
//   KeyBlockAttention  queries and those lists -> each head's output

namespace lockstep {

// A block's score is the largest q . key over its positions up to the token's, unrounded. The
// token's own block and the `local` - 1 before it score +inf. The best are taken as SelectTop takes
// them. A padding token's lists may end up holding anything.
struct ChooseKeyBlocks {
  KeyBlockShape shape;
  ConstTensor q;     // [tokens, kv_heads * index_dim], rows on 16 bytes
  ConstTensor keys;  // [slots, index_dim], with no gaps between rows
  TokenPages pages;
  int32_t* out = nullptr;  // [tokens, kv_heads, selected]: ascending, and then any number of -1
  OpScratch scratch;       // the op works in turns if the scores of all tokens do not fit
};

// For each head: round(softmax(q * keys^T / sqrt(head_dim)) * values), over the positions of its KV
// head's list that are not past the token's. An entry that is negative or past the token's block
// ends the list. A token with no positions, as a padding token is, gets zeros. The bits do not
// depend on pages.context or pages.longest_run.
struct KeyBlockAttention {
  KeyBlockShape shape;
  ConstTensor q;  // [tokens, heads * head_dim], rows on 16 bytes
  KvCache cache;  // in the activation type
  TokenPages pages;
  const int32_t* lists = nullptr;  // as ChooseKeyBlocks leaves them
  OpScratch scratch;
  Tensor out;  // [tokens, heads * head_dim]
};

}  // namespace lockstep
