#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tests/worker/schedule/fake_grammar.h"
#include "worker/schedule/scheduler.h"

namespace lockstep {

// A recurrent layer whose state is a hash of the tokens, and of whether each was scanned.
constexpr uint64_t next_state(uint64_t state, TokenId token, bool scanned) {
  return mix(mix(state, token), scanned);
}

// The slots of a FakeDevice. It throws on a run that breaks the contract of StepState.
class FakeStates {
 public:
  explicit FakeStates(StateCache cache) : chunk_(cache.chunk), slots_(cache.slots) {}

  // Returns the state after each of `tokens`, which are the sequence's with none fed.
  std::vector<uint64_t> run(const StepSequence& sequence, std::span<const TokenId> tokens);

 private:
  struct Slot {
    uint64_t state = 0;
    int position = -1;
    bool all_scanned = true;
  };

  int chunk_;
  std::vector<Slot> slots_;
};

// Throws unless `plan` keeps out of the slots that others use, in it and in `earlier`, a step that
// is in flight.
void check_slot_uses(const StepPlan& plan, const StepPlan* earlier);

// Those that a sequence reads or writes.
std::vector<int> slots_of(const StepSequence& sequence);

}  // namespace lockstep
