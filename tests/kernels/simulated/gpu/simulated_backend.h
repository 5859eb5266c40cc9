#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "kernels/backend.h"
#include "kernels/plan/gpu_facts.h"
#include "tests/kernels/simulated/machine/device.h"

namespace lockstep {

// A backend with the types and layouts of the CUDA one, which runs that one's launchers and kernels
// on the simulated GPU. Every matmul is the generic kernel's. The CPU's kernels sample and route,
// and experts cannot be spread over ranks.
std::unique_ptr<Backend> open_simulated_backend(const GpuFacts& gpu);

// What the kernels of each op have done in this process.
const std::map<std::string_view, simulated::WorkCounts>& simulated_work();

}  // namespace lockstep
