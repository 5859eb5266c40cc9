#include "worker/schedule/group_choice.h"

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "base/check.h"

namespace lockstep {
namespace {

// How many requests more than the least busy group one may have, and still be chosen for saving the
// whole of a request's prefill. Saving a part earns that part of the lead, to the nearest request.
int64_t allowed_lead(int least, int saved, int length) {
  return (int64_t{4 + least / 4} * saved + length / 2) / length;
}

}  // namespace

int choose_group(std::span<const GroupOffer> offers, int length) {
  LS_CHECK(!offers.empty() && length > 0);
  const GroupOffer& least = *std::ranges::min_element(offers, {}, [](const GroupOffer& offer) {
    return std::tuple(!offer.has_room, offer.requests, -offer.cached_tokens);
  });
  const GroupOffer* best = &least;
  for (const GroupOffer& offer : offers) {
    const int saved = offer.cached_tokens - least.cached_tokens;
    if (saved <= 0 || offer.has_room != least.has_room) continue;
    if (offer.requests - least.requests > allowed_lead(least.requests, saved, length)) continue;
    if (std::tuple(-offer.cached_tokens, offer.requests) <
        std::tuple(-best->cached_tokens, best->requests)) {
      best = &offer;
    }
  }
  return static_cast<int>(best - offers.data());
}

}  // namespace lockstep
