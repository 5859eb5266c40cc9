#include "kernels/plan/key_block_limits.h"

#include "base/cache_group.h"
#include "kernels/plan/latent_shape.h"

namespace lockstep {
namespace {

constexpr int kWidestHead = 128;
constexpr int kMostKvHeads = 8;  // the indexer scores them as one operand
constexpr int kMostBlock = 1 << 16;

Status check_head_size(const char* kind, int size) {
  if (size > 0 && size <= kWidestHead && size % 8 == 0) return {};
  return invalid("on a GPU, the {} head size must be a multiple of 8 up to {}, and it is {}", kind,
                 kWidestHead, size);
}

}  // namespace

Status check_key_block_shape(const KeyBlockShape& shape) {
  LS_TRY(check_head_size("sparse attention's", shape.head_dim));
  LS_TRY(check_head_size("indexer's", shape.index_dim));
  if (shape.block < 1 || shape.block > kMostBlock || shape.block % kPageTokens != 0) {
    return invalid("on a GPU, a key block must be a multiple of {} tokens up to {}, and it is {}",
                   kPageTokens, kMostBlock, shape.block);
  }
  if (shape.kv_heads < 1 || shape.kv_heads > kMostKvHeads) {
    return invalid("a GPU chooses key blocks for 1 to {} KV heads, and this one would have {}",
                   kMostKvHeads, shape.kv_heads);
  }
  if (shape.heads < 1 || shape.heads % shape.kv_heads != 0) {
    return invalid("{} KV heads do not divide {} heads", shape.kv_heads, shape.heads);
  }
  if (shape.selected < 1 || shape.selected > kMaxSelected) {
    return invalid("a token may select 1 to {} key blocks, not {}", kMaxSelected, shape.selected);
  }
  if (shape.local < 0 || shape.local > shape.selected) {
    return invalid("{} local key blocks do not fit among {} selected", shape.local, shape.selected);
  }
  return {};
}

}  // namespace lockstep
