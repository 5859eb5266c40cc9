#pragma once

namespace lockstep {

// The most that a step may hold.
struct StepLimits {
  int sequences = 0;
  int tokens = 0;
  int context = 0;
  int drafts = 0;  // of one sequence
};

// How many steps may be launched and not yet read back.
inline constexpr int kMaxStepsInFlight = 2;

}  // namespace lockstep
