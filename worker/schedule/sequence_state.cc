#include "worker/schedule/sequence_state.h"

#include <algorithm>
#include <utility>

namespace lockstep {

SequenceState::SequenceState(StatePool& pool, int chunk, int prompt_length,
                             std::optional<PageKey> resumed, std::vector<Border> wanted)
    : pool_(pool), chunk_(chunk), prompt_length_(prompt_length), wanted_(std::move(wanted)) {
  if (resumed) {
    source_ = pool_.find(*resumed).value();
    pool_.hold(source_);
    snapshots_.push_back({.slot = source_});
  }
  slot_ = pool_.allocate();
}

SequenceState::~SequenceState() {
  release_snapshots();
  pool_.release(slot_);
}

int SequenceState::before_second_snapshot(int end) const {
  int missing = 0;
  for (const Border& border : wanted_) {
    if (border.position > end || pool_.has(border.key)) continue;
    if (++missing == 2 && pool_.idle() >= 2) return border.position - chunk_;
  }
  return end;
}

StepState SequenceState::plan(int begin, int end) {
  StepState state{.source = std::exchange(source_, slot_),
                  .slot = slot_,
                  .scanned = std::clamp(prompt_length_, begin, end) - begin};
  for (const Border& border : wanted_) {
    if (border.position > end) break;
    if (const std::optional<int> slot = pool_.begin_snapshot(border.key)) {
      state.snapshot = *slot;
      state.snapshot_after = border.position - begin;
      snapshots_.push_back({*slot, border.position});
      break;
    }
  }
  std::erase_if(wanted_, [&](const Border& border) { return border.position <= end; });
  return state;
}

void SequenceState::retire(int end) {
  for (const Snapshot& snapshot : snapshots_) {
    if (snapshot.position <= end) pool_.end_snapshot(snapshot.slot);
  }
  if (end >= prompt_length_) release_snapshots();
}

// Last first, so that the snapshots which most prompts share are evicted last.
void SequenceState::release_snapshots() {
  for (; !snapshots_.empty(); snapshots_.pop_back()) pool_.release(snapshots_.back().slot);
}

}  // namespace lockstep
