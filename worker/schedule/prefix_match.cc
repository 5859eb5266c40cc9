#include "worker/schedule/prefix_match.h"

#include <algorithm>

namespace lockstep {

std::span<const PageKey> match_prefix(std::span<const PagePool> pools,
                                      std::span<const PageKey> keys) {
  int length = static_cast<int>(keys.size());
  int widest = 0;
  for (const PagePool& pool : pools) {
    widest = std::max(widest, pool.window());
    if (pool.window() > 0) continue;
    int found = 0;
    while (found < length && pool.find(keys[found])) ++found;
    length = found;
  }
  if (widest == 0) return keys.first(length);

  // A hole that a window sees cuts the prefix there, which brings earlier pages into view.
  for (int page = length - 1; page >= first_visible_page(length * kPageTokens, widest); --page) {
    for (const PagePool& pool : pools) {
      const bool seen = page >= first_visible_page(length * kPageTokens, pool.window());
      if (seen && !pool.find(keys[page])) length = page;
    }
  }
  return keys.first(length);
}

int idle_pages_in_prefix(const PagePool& pool, std::span<const PageKey> prefix) {
  const int position = static_cast<int>(prefix.size()) * kPageTokens;
  int idle = 0;
  for (const PageKey key : prefix.subspan(first_visible_page(position, pool.window()))) {
    if (pool.is_idle(pool.find(key).value())) ++idle;
  }
  return idle;
}

void favour_window(std::span<PagePool> pools, std::span<const PageKey> prefix) {
  const int position = static_cast<int>(prefix.size()) * kPageTokens;
  for (PagePool& pool : pools) {
    if (pool.window() == 0) continue;
    for (const PageKey key : prefix.subspan(first_visible_page(position, pool.window()))) {
      pool.favour(key);
    }
  }
}

}  // namespace lockstep
