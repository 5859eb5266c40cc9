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

}  // namespace lockstep
