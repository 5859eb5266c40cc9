#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/cache_group.h"
#include "base/sampling.h"

namespace lockstep {

// Names the contents of a full page: a 128-bit hash of its tokens and of all that precede them.
struct PageKey {
  uint64_t low = 0;
  uint64_t high = 0;

  bool operator==(const PageKey&) const = default;
};

// What stands before a sequence's first page. Sequences with different salts share no key.
PageKey root_key(std::string_view cache_salt);

// `previous` is the key of the page before, or the root_key(). `tokens` are the page's, and the
// one after them if its contents depend on that too.
PageKey next_page_key(PageKey previous, std::span<const TokenId> tokens);

}  // namespace lockstep
