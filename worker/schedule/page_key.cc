#include "worker/schedule/page_key.h"

#include <xxhash.h>

#include <algorithm>
#include <cstddef>

#include "base/check.h"
#include "base/salt_key.h"

namespace lockstep {

PageKey root_key(std::string_view cache_salt) {
  const auto [low, high] = salt_key(cache_salt);
  return {low, high};
}

PageKey next_page_key(PageKey previous, std::span<const TokenId> tokens) {
  struct Link {
    PageKey previous;
    TokenId tokens[kPageTokens + 1];
  };
  static_assert(offsetof(Link, tokens) == sizeof(PageKey), "padding would be hashed");
  LS_CHECK(tokens.size() <= kPageTokens + 1);

  Link link{.previous = previous};
  std::copy(tokens.begin(), tokens.end(), link.tokens);
  const XXH128_hash_t hash = XXH3_128bits(&link, sizeof previous + tokens.size_bytes());
  return {hash.low64, hash.high64};
}

}  // namespace lockstep
