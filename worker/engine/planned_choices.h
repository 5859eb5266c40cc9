#pragma once

#include <optional>
#include <vector>

#include "kernels/plan/gpu_facts.h"
#include "worker/engine/loaded_model.h"
#include "worker/metrics/worker_metrics.h"

namespace lockstep {

// What a rank found as it started.
struct RankSetting {
  Transport transport = Transport::kAuto;  // these two as in Communicators
  Transport inner_transport = Transport::kAuto;
  bool graphs = false;
  std::optional<GpuFacts> gpu;
};

// Kernels are named by the functions that a GPU's launchers call. Matmuls are left out, as their
// choice also rests on the tuner's findings, which only the backend holds.
std::vector<PlannedChoice> planned_choices(const LoadedModel& model, const RankSetting& setting);

}  // namespace lockstep
