#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/cache_group.h"

namespace lockstep {

struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int window = 0;  // as in CacheGroup

  constexpr int group() const { return heads / kv_heads; }
};

// A piece of work, done once for each KV head. The queries of a run of tokens that share a KV head
// are numbered token * group + head in group; an item takes consecutive ones.
struct AttentionItem {
  int32_t token;     // the run's first row in q and out
  int32_t position;  // of that token
  int32_t first_query;
  int32_t queries;
  int32_t key_begin;  // the positions that it reads; each query applies its own mask too
  int32_t key_end;
  int32_t table;    // position p is in page words[table + p / kPageTokens]
  int32_t partial;  // the slot that takes its softmax state, or -1 if it writes `out`
};

// Merges a token's partial states, in order, into its row of `out`.
struct AttentionMerge {
  int32_t token;
  int32_t first_partial;
  int32_t partials;
  int32_t unused;
};

// Leads a plan's words. Counts are read on the device, so that one graph serves every plan.
struct AttentionHeader {
  struct List {
    int32_t offset;  // in words
    int32_t count;
  };
  List narrow;  // items of at most kNarrowQueries queries
  List wide;    // items of at most kWideQueries
  List merges;
  List tables;
};

inline constexpr int kNarrowQueries = 16;
inline constexpr int kWideQueries = 128;

// How much of each list to launch for. Any positive number is correct for a list that is not empty,
// and the exact count is fastest.
struct AttentionLaunch {
  int narrow = 0;
  int wide = 0;
  int merges = 0;
};

struct AttentionSequence {
  int token = 0;  // its first row in q and out
  int tokens = 0;
  int position = 0;    // of its first token
  int first_page = 0;  // pages[0] holds the positions from first_page * kPageTokens
  std::span<const PageId> pages;
};

// Made once per step and cache group, and read by each of the group's layers.
struct AttentionPlan {
  std::vector<int32_t> words;
  AttentionLaunch launch;
};

// Single tokens are spread over one item per segment while `partial_slots` last. With none, every
// item reads all the keys of its queries. The choice changes no bit.
AttentionPlan plan_attention(const AttentionShape& shape,
                             std::span<const AttentionSequence> sequences, int partial_slots);

// An upper bound on the size of AttentionPlan::words.
int64_t max_plan_words(const AttentionShape& shape, int sequences, int tokens, int context,
                       int partial_slots);

// A slot holds, for each head, O and then (m, l), padded to keep rows 16-byte aligned.
constexpr int partial_head_floats(const AttentionShape& shape) { return shape.head_dim + 4; }
constexpr int64_t partial_floats(const AttentionShape& shape) {
  return int64_t{shape.heads} * partial_head_floats(shape);
}

}  // namespace lockstep
