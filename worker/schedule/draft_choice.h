#pragma once

#include <span>

#include "worker/schedule/scheduler.h"
#include "worker/schedule/step_share.h"

namespace lockstep {

// Gives the shares of a step the drafts that are expected to pay. They take only tokens and pages
// that the step's `tokens` real ones have left. `overlapped` says that the engine would plan the
// next step while this one runs, which drafts prevent.
void choose_drafts(std::span<StepShare> shares, int tokens, bool overlapped,
                   const SchedulerOptions& options);

}  // namespace lockstep
