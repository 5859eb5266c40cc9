#pragma once

#include <vector>

#include "base/experts.h"
#include "base/range.h"

namespace lockstep {

// The totals of one rank's experts, in device memory. They are zero after Decoder::reserve(), and
// queued steps add to them. Ranks that share experts count alike.
struct ExpertCounters {
  std::vector<int> layers;     // the routed ones, ascending; none in a dense model
  Range experts;               // those that the rank holds
  ExpertLoad* data = nullptr;  // [layers, experts]

  int64_t count() const { return std::ssize(layers) * experts.size(); }
};

}  // namespace lockstep
