#pragma once

#include "base/engine.h"

namespace lockstep {

// The slots of recurrent state that an engine takes for snapshots, beyond those of a full batch.
inline constexpr int kSnapshotSlots = 1024;

// An engine takes as many slots as its cache's bytes hold, from one up to this.
inline int64_t most_state_slots(const EngineOptions& options) {
  return int64_t{options.max_num_seqs} + (options.enable_prefix_caching ? kSnapshotSlots : 0);
}

}  // namespace lockstep
