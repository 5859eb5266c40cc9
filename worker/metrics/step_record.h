#pragma once

#include <array>
#include <chrono>
#include <cstdint>

#include "base/transport.h"

namespace lockstep {

// What one rank sent to the others over one transport.
struct LinkUse {
  int64_t exchanges = 0;
  int64_t bytes = 0;
  // The room of messages whose true size only the device knows. They are not in `bytes`.
  int64_t unsized_bytes = 0;
  // Zero on a GPU, where the host only queues an exchange.
  std::chrono::nanoseconds time{};

  bool operator==(const LinkUse&) const = default;
};

inline constexpr int kTransportKinds = static_cast<int>(Transport::kPeerBounce) + 1;
using LinkUses = std::array<LinkUse, kTransportKinds>;  // by Transport

// One rank's part in a step that had tokens.
struct StepRecord {
  // From its launch, or the end of the step before if that was later, until its results were read.
  std::chrono::nanoseconds time{};
  bool decode = false;    // no sequence of the replica had more than one token
  bool replayed = false;  // from a graph
  int tokens = 0;         // of the rank's attention group, if the rank is its first
  // The least that it had to read. Routed experts are counted apart.
  int64_t weight_bytes = 0;
  int64_t cache_bytes = 0;
  LinkUses links{};
};

}  // namespace lockstep
