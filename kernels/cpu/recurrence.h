#pragma once

#include "base/error.h"
#include "kernels/recurrent_ops.h"

// Both ops of recurrent_ops.h go a token at a time here. A head's state stays in the first-level
// cache for a whole run, and without tensor cores the chunked form saves little.

namespace lockstep::cpu {

Status has_recurrence(const RecurrentShape& shape);

// Takes one head through a run, on one thread. It honours the run's snapshot.
void advance_head(const Recurrence& op, const StateRun& run, int head);

}  // namespace lockstep::cpu
