#pragma once

#include <span>

#include "tests/kernels/matrix/recurrent_inputs.h"

namespace lockstep {

// Mistakes that a kernel could make, for showing that the tests' inputs reveal them.
enum class RecurrentFlaw {
  kNone,
  kOtherDecay,
  kNoFloor,
  kEarlierTermDoesNotDecay,
  kEarlierTermLostBetweenChunks,
  kSwappedTrapezoid,
  kOtherPairing,
  kTurnsBackwards,
  kTurnsOneTokenLate,
  kNoSkip,
  kCount,
};

// The formulas of recurrent_ops.h, a token at a time in float64. Only what is returned is rounded,
// and only to float32.
RecurrentMemory reference_recurrence(const RecurrentInputs& inputs, std::span<const StateRun> runs,
                                     RecurrentMemory memory,
                                     RecurrentFlaw flaw = RecurrentFlaw::kNone);

// Each is the largest error over the largest reference value, in the head where that is worst. NaN
// counts as infinity.
struct RecurrentErrors {
  double out = 0;
  double state = 0;   // S, k and x, each on its own in each slot that a run writes
  double angles = 0;  // over pi, and infinite for an angle that is not within one turn of zero
};

RecurrentErrors errors_of(const RecurrentShape& shape, std::span<const StateRun> runs,
                          const RecurrentMemory& got, const RecurrentMemory& expected);

constexpr double recurrent_tolerance(DType type) { return type == DType::kF32 ? 5e-5 : 3e-2; }

testing::AssertionResult within_tolerance(const RecurrentErrors& errors, DType type);

}  // namespace lockstep
