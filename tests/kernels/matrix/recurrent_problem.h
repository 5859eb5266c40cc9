#pragma once

#include <vector>

#include "tests/kernels/matrix/recurrent_reference.h"

namespace lockstep {

enum class RecurrentOp { kScan, kStep };

// What to make a StateRun from.
struct RunOutline {
  enum Start { kEmpty, kInPlace, kElsewhere };

  int tokens = 0;
  Start start = kEmpty;
  int snapshot_chunks = 0;
};

// Runs among rows and slots that none of them has. A slot that no run starts from holds NaN, but
// for the last, in which a stray NaN would show.
struct RecurrentProblem {
  RecurrentProblem(const RecurrentCase& layer, DType type, const std::vector<RunOutline>& outlines);

  // Runs the op on a copy of `memory`, with NaN in the scratch, in the output of `some_runs` and in
  // the inputs of other rows. Fails the test if the op changes another row or slot, or if a scan
  // does not take the case's path.
  RecurrentMemory run(Backend& backend, RecurrentOp op, const std::vector<StateRun>& some_runs,
                      const RecurrentMemory& memory) const;
  RecurrentMemory run(Backend& backend, RecurrentOp op) const {
    return run(backend, op, runs, before);
  }

  RecurrentErrors errors(const RecurrentMemory& got) const;
  testing::AssertionResult matches(const RecurrentMemory& got) const {
    return within_tolerance(errors(got), inputs.type);
  }

  RecurrentInputs inputs;
  std::vector<StateRun> runs;
  RecurrentMemory before;
};

// The part of `run` for a range of its tokens, with no snapshot.
StateRun part_of(const StateRun& run, Range tokens);

}  // namespace lockstep
