#pragma once

#include <span>

namespace lockstep {

// What one attention group can offer a new request.
struct GroupOffer {
  int requests = 0;       // running or waiting
  int cached_tokens = 0;  // of the new request, in the group's prefix cache
  bool has_room = false;  // there is a place in its batch, and pages for the request
};

// Picks the group for a request of `length` tokens. Groups step together, so the busiest sets the
// pace of all: this is the least busy one, unless one that is not much busier has more of the
// request cached. A group with no room is picked only if none has any.
int choose_group(std::span<const GroupOffer> offers, int length);

}  // namespace lockstep
