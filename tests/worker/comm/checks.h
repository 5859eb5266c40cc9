#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "worker/comm/connect/connect.h"

// What every transport must do, as each rank runs it. A failure throws.

namespace lockstep {

// What the communicators under test are told to expect.
inline constexpr int64_t kLargestBytes = 256 << 10;

struct Rank {
  Mesh& mesh;
  Backend& backend;
  Communicator& communicator;
  Transport transport;
};

struct Check {
  std::string_view name;
  void (*run)(const Rank&);
};

std::span<const Check> conformance_checks();

// Exchanges until the communicator fails, and calls `begun` once that is under way. Then checks
// that later exchanges end too, and that the backend is unharmed.
void exchange_until_failure(const Rank& rank, const std::function<void()>& begun);

// The same, but every rank waits for bytes that none sends.
void wait_until_failure(const Rank& rank, const std::function<void()>& begun);

}  // namespace lockstep
