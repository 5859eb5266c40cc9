#pragma once

#include <memory>

#include "worker/engine/engine.h"
#include "worker/engine/loaded_model.h"

namespace lockstep {

// The model and the backend must outlive the result.
Result<std::unique_ptr<Rank>> open_rank(const LoadedModel& model, Backend& backend);

}  // namespace lockstep
