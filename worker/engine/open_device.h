#pragma once

#include <memory>
#include <string_view>

#include "kernels/backend.h"

namespace lockstep {

// The arguments are those of Engine::open().
Result<std::unique_ptr<Backend>> open_device(std::string_view device, int cpu_threads = 0);

// The GPUs that this process can see.
Result<int> count_gpus();

// The threads that a CPU device takes when it is not told.
int count_processors();

}  // namespace lockstep
