#pragma once

#include <optional>
#include <string>

#include "base/engine.h"
#include "cli/command.h"
#include "cli/plan/hardware.h"

namespace lockstep {

struct PlanOptions {
  std::string model;
  Hardware hardware;
  EngineOptions engine;
  Parallelism parallelism;
  int replicas = 1;  // or kAutoReplicas
  // In place of the assumed figures.
  std::optional<double> link_gigabytes;
  std::optional<double> link_microseconds;
  bool json = false;
};

// `lockstep plan` prints how a model would run on stated hardware. It fails, after printing, if a
// replica that was asked for does not fit.
Command plan_command();

}  // namespace lockstep
