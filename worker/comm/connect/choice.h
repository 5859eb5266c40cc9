#pragma once

#include <span>
#include <string>

#include "base/error.h"
#include "base/transport.h"

namespace lockstep {

// What a rank tells the others before a transport is chosen.
struct RankFacts {
  Transport wanted = Transport::kAuto;
  bool gpu = false;
  std::string host;  // equal on ranks that can share memory
};

// Takes one entry per rank, so every rank comes to the same answer. It is never kAuto.
Result<Transport> choose_transport(std::span<const RankFacts> ranks);

}  // namespace lockstep
