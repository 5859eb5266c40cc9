#pragma once

#include <vector>

#include "tests/worker/comm/checks.h"

namespace lockstep {

// A check of transports that wait on the device, for replicas of one size.
struct GpuCheck : Check {
  int ranks = 0;
  std::vector<Transport> transports;  // none if a test of its own runs it
};

std::span<const GpuCheck> gpu_checks();

}  // namespace lockstep
