#pragma once

#include <memory>

#include "worker/engine/engine.h"
#include "worker/engine/loaded_model.h"
#include "worker/metrics/worker_metrics.h"

namespace lockstep {

// The arguments must outlive the result.
Result<std::unique_ptr<Rank>> open_rank(const LoadedModel& model, Backend& backend,
                                        WorkerMetrics& metrics);

}  // namespace lockstep
