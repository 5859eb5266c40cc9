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
  int32_t table;  // position p is in page words[table + p / kPageTokens]
  // An item that reads only some of its queries' keys leaves each segment's softmax state in a
  // slot, from this one on. The others have -1, and write `out`.
  int32_t partial;
  int32_t first_partial;  // the slots of all the items that share its queries
  int32_t partials;
  // Those items count their finished slots in words[tally + KV head], so that the last can merge
  // them. It is zero before and after.
  int32_t tally;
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
  List tables;
};

inline constexpr int kNarrowQueries = 8;
inline constexpr int kWideQueries = 128;

// How much of each list to launch for. Any positive number is correct for a list that is not empty,
// and the exact count is fastest.
struct AttentionLaunch {
  int narrow = 0;
  int wide = 0;
  bool single_tokens = false;  // true only if no sequence has more than one token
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

// A single token whose context is a large part of the step's is spread over several items, while
// `partial_slots` last. Every other item reads all the keys of its queries. This changes no bit.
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
