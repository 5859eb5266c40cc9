#pragma once

#include <optional>
#include <vector>

#include "worker/schedule/state_pool.h"
#include "worker/schedule/step_plan.h"

namespace lockstep {

// The slots of recurrent state that one sequence holds: its own and, until its prompt has been
// computed, the snapshots that it resumed from and made. The pool must outlive it.
class SequenceState {
 public:
  // A chunk border within the prompt.
  struct Border {
    int position = 0;
    PageKey key;
  };

  // Starts from the snapshot at `resumed`, if any. `wanted` are later, in order, and each gets a
  // snapshot if a slot is idle when a step passes it.
  SequenceState(StatePool& pool, int chunk, int prompt_length, std::optional<PageKey> resumed,
                std::vector<Border> wanted);
  ~SequenceState();
  SequenceState(const SequenceState&) = delete;
  SequenceState& operator=(const SequenceState&) = delete;

  // A run makes one snapshot at most. So this is `end`, or the last border before a second.
  int before_second_snapshot(int end) const;

  // For the sequence's next step, which computes the positions [begin, end) and is sure to run.
  StepState plan(int begin, int end);

  // Its oldest step in flight, which ended at `end`, has retired.
  void retire(int end);

 private:
  struct Snapshot {
    int slot = 0;
    int position = 0;  // 0 for the one that it resumed from
  };

  void release_snapshots();

  StatePool& pool_;
  int chunk_;
  int prompt_length_;
  int slot_ = 0;
  int source_ = -1;  // of the next step
  std::vector<Border> wanted_;
  std::vector<Snapshot> snapshots_;
};

}  // namespace lockstep
