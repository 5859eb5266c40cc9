#include "tests/worker/schedule/fake_states.h"

#include <algorithm>

#include "tests/worker/schedule/fake_device.h"

namespace lockstep {
namespace {

int64_t users(const StepPlan* plan, int slot) {
  int64_t count = 0;
  if (!plan) return count;
  for (const StepSequence& each : plan->sequences)
    count += std::ranges::count(slots_of(each), slot);
  return count;
}

bool writes(const StepPlan* plan, int slot) {
  return plan && std::ranges::any_of(plan->sequences, [&](const StepSequence& each) {
           return each.state.value().slot == slot || each.state.value().snapshot == slot;
         });
}

}  // namespace

std::vector<uint64_t> FakeStates::run(const StepSequence& sequence,
                                      std::span<const TokenId> tokens) {
  const StepState& given = sequence.state.value();
  Slot now = given.source < 0 ? Slot{.position = 0} : slots_.at(given.source);
  require(now.position == sequence.position, "a run starts from the state before it");
  require(given.scanned <= std::ssize(tokens), "only its own tokens are scanned");
  if (given.scanned > 0 || given.source != given.slot) {
    require(now.all_scanned && now.position % chunk_ == 0,
            "a scan starts, and a snapshot stands, after whole scanned chunks");
  }
  require(given.snapshot < 0 || (given.snapshot_after > 0 && given.snapshot_after % chunk_ == 0 &&
                                 given.snapshot_after <= given.scanned),
          "a snapshot is made at a border within the scan");

  std::vector<uint64_t> states;
  for (const TokenId token : tokens) {
    const bool scanned = std::ssize(states) < given.scanned;
    now = {next_state(now.state, token, scanned), now.position + 1, now.all_scanned && scanned};
    states.push_back(now.state);
    if (given.snapshot >= 0 && std::ssize(states) == given.snapshot_after) {
      slots_.at(given.snapshot) = now;
    }
  }
  slots_.at(given.slot) = now;
  return states;
}

std::vector<int> slots_of(const StepSequence& sequence) {
  if (!sequence.state) return {};
  const StepState& state = *sequence.state;
  std::vector<int> slots{state.slot};
  if (state.source >= 0 && state.source != state.slot) slots.push_back(state.source);
  if (state.snapshot >= 0) slots.push_back(state.snapshot);
  return slots;
}

void check_slot_uses(const StepPlan& plan, const StepPlan* earlier) {
  for (const StepSequence& sequence : plan.sequences) {
    const StepState& state = sequence.state.value();
    require(users(&plan, state.slot) == 1, "a running sequence has its slot to itself");
    if (state.source != state.slot) {
      require(users(earlier, state.slot) == 0, "a step in flight pins its slots");
      require(state.source < 0 || !writes(earlier, state.source),
              "a snapshot is read only once its step has retired");
    }
    require(
        state.snapshot < 0 || users(&plan, state.snapshot) + users(earlier, state.snapshot) == 1,
        "a snapshot is written where no step in flight looks");
  }
}

}  // namespace lockstep
