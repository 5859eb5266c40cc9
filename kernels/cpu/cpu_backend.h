#pragma once

#include <memory>

#include "kernels/backend.h"

namespace lockstep {

// Computes in float32, on `threads` threads (0: as many as the process may use). Ops run before
// run() returns. The thread count changes no bit.
std::unique_ptr<Backend> open_cpu_backend(int threads = 0);

}  // namespace lockstep
