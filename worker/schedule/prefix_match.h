#pragma once

#include <span>

#include "base/cache_group.h"
#include "worker/schedule/page_key.h"
#include "worker/schedule/page_pool.h"

namespace lockstep {

// The index of the first page that `position` reads.
constexpr int first_visible_page(int position, int window) {
  return first_visible(position, window) / kPageTokens;
}

// The longest start of `keys` after which every pool can resume. A windowed pool needs only the
// pages that the next position sees. Takes time linear in the number of keys.
std::span<const PageKey> match_prefix(std::span<const PagePool> pools,
                                      std::span<const PageKey> keys);

// How many idle pages of `pool` resuming after `prefix`, a result of match_prefix(), would take.
int idle_pages_in_prefix(const PagePool& pool, std::span<const PageKey> prefix);

// Has the windowed pools favour the pages that resuming after `prefix` needs.
void favour_window(std::span<PagePool> pools, std::span<const PageKey> prefix);

}  // namespace lockstep
