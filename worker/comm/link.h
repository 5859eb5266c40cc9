#pragma once

#include <compare>

namespace lockstep {

// The way from one rank to another.
struct Link {
  int from = 0;
  int to = 0;

  auto operator<=>(const Link&) const = default;
};

}  // namespace lockstep
