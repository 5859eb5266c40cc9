#pragma once

#include <cstdint>
#include <span>

#include "base/cache_group.h"
#include "base/sampling.h"

namespace lockstep {

// Names the contents of a full page: a 128-bit hash of its tokens and of all that precede them.
struct PageKey {
  uint64_t low = 0;
  uint64_t high = 0;

  bool operator==(const PageKey&) const = default;
};

// `previous` is the key of the page before, or PageKey{} for a sequence's first page.
PageKey next_page_key(PageKey previous, std::span<const TokenId, kPageTokens> tokens);

}  // namespace lockstep
