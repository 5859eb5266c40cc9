#pragma once

#include <cstdint>

namespace lockstep {

using PageId = int32_t;

// Tokens in one page of any cache.
inline constexpr int kPageTokens = 16;

// Layers whose caches live and die together. A page id names the same slot in each of them.
struct CacheGroup {
  // Position p attends to (p - window, p]. 0 attends to everything before it.
  int window = 0;
  int pages = 0;

  bool operator==(const CacheGroup&) const = default;
};

// The first position that position `position` reads.
constexpr int first_visible(int position, int window) {
  return window > 0 && position >= window ? position - window + 1 : 0;
}

// A pooled cache has a row for each `rate` positions, in the page of the last of them. A page
// therefore depends on no later token, so it is shared and rolled back like any other.
constexpr int pooled_rows_per_page(int rate) { return (kPageTokens + rate - 1) / rate; }

// The pooled rows that are complete once `position` is computed, and that it may read.
constexpr int pooled_rows_at(int position, int rate) { return (position + 1) / rate; }

constexpr int last_pooled_position(int row, int rate) { return row * rate + rate - 1; }

}  // namespace lockstep
