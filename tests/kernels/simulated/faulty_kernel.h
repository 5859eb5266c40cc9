#pragma once

#include <cstdint>

namespace lockstep {

enum class Slip {
  kNone,
  // These spoil the result.
  kNoBarrier,
  kNoWarpBarrier,
  kNoWait,
  kWaitAfterBarrier,
  kEarlyRefill,
  // These abort.
  kMisalignedCopy,
  kMisalignedVector,
  kMisalignedMatrix,
  kPastBuffer,
  kPastShared,
  kPastArray,
  kNoOptIn,
  kTooManyThreads,
  kDivergentBarrier,
  kDivergentShuffle,
  kUnfencedOperand,
  kUnfencedSums,
  kChangedOperand,
  kEarlyRead,
  kEarlyWrite,
  kNoAwait,
};

inline constexpr int kReversedRun = 512;

// Reverses each run of so many words, through shared memory, with one slip. `runs` is even.
void reverse_runs(const uint32_t* in, uint32_t* out, int runs, Slip slip);

}  // namespace lockstep
