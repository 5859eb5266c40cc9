#include "worker/schedule/page_key.h"

#include <xxhash.h>

#include <algorithm>
#include <type_traits>

#include "base/salt_key.h"

namespace lockstep {

PageKey root_key(std::string_view cache_salt) {
  const auto [low, high] = salt_key(cache_salt);
  return {low, high};
}

PageKey next_page_key(PageKey previous, std::span<const TokenId, kPageTokens> tokens) {
  struct Link {
    PageKey previous;
    TokenId tokens[kPageTokens];
  };
  static_assert(std::has_unique_object_representations_v<Link>, "padding would be hashed");

  Link link{.previous = previous};
  std::copy(tokens.begin(), tokens.end(), link.tokens);
  const XXH128_hash_t hash = XXH3_128bits(&link, sizeof link);
  return {hash.low64, hash.high64};
}

}  // namespace lockstep
