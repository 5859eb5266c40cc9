#pragma once

#include <optional>
#include <vector>

#include "worker/comm/connect/card_facts.h"
#include "worker/engine/loaded_model.h"
#include "worker/metrics/worker_metrics.h"

namespace lockstep {

// What a rank found as it started.
struct RankSetting {
  Transport transport = Transport::kAuto;  // these two as in Communicators
  Transport inner_transport = Transport::kAuto;
  bool graphs = false;
  std::optional<CardFacts> card;
};

// Kernels are named by the functions that a GPU's launchers call.
std::vector<PlannedChoice> planned_choices(const LoadedModel& model, const RankSetting& setting);

}  // namespace lockstep
