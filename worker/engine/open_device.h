#pragma once

#include <memory>
#include <string_view>

#include "kernels/backend.h"

namespace lockstep {

// `device` is as in WorkerEngine::open().
Result<std::unique_ptr<Backend>> open_device(std::string_view device);

}  // namespace lockstep
