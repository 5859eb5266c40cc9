#include "worker/engine/state_inputs.h"

#include <algorithm>

namespace lockstep {

StateInputs::StateInputs(Backend& backend, const CacheLayout& layout, StepLimits limits)
    : backend_(backend),
      chunk_(layout.recurrent ? layout.recurrent->chunk : 0),
      sequences_(layout.recurrent ? std::min(limits.sequences, limits.tokens) : 0) {}

Status StateInputs::allocate(Arena& device, Arena& host) {
  const int64_t runs = int64_t{2} * sequences_;
  LS_ASSIGN(device_, device.array<StateRun>(runs));
  for (StateRun*& staging : staging_) {
    LS_ASSIGN(staging, host.array<StateRun>(runs));
  }
  return {};
}

StepRuns StateInputs::view(int tokens) const {
  return {.stepped = device_, .stepped_count = std::min(tokens, sequences_)};
}

StepRuns StateInputs::upload(const StepPlan& plan, int tokens, int turn) {
  const int padded = view(tokens).stepped_count;
  if (padded == 0) return {};
  LS_CHECK(std::ssize(plan.sequences) <= padded);
  StateRun* const stepped = staging_[turn];
  StateRun* const scanned = std::fill_n(stepped, padded, StateRun{});
  StepRuns runs{.scanned = device_ + padded, .stepped = device_};
  int row = 0;
  for (const StepSequence& sequence : plan.sequences) {
    const StepState& state = sequence.state.value();
    const int count = static_cast<int>(sequence.tokens.size());
    if (state.scanned > 0) {
      LS_CHECK(sequence.position % chunk_ == 0 && state.snapshot_after % chunk_ == 0);
      scanned[runs.scanned_count++] = {.first = row,
                                       .tokens = state.scanned,
                                       .source = state.source,
                                       .target = state.slot,
                                       .first_chunk = runs.chunks,
                                       .snapshot = state.snapshot,
                                       .snapshot_chunks = state.snapshot_after / chunk_};
      runs.chunks += ceil_div(state.scanned, chunk_);
    }
    if (count > state.scanned) {
      stepped[runs.stepped_count++] = {.first = row + state.scanned,
                                       .tokens = count - state.scanned,
                                       .source = state.scanned > 0 ? state.slot : state.source,
                                       .target = state.slot};
    }
    row += count;
  }
  backend_.copy(device_, stepped, (padded + runs.scanned_count) * int64_t{sizeof(StateRun)});
  return runs;
}

}  // namespace lockstep
