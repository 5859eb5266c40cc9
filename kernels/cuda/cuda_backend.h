#pragma once

#include <memory>

#include "base/error.h"
#include "kernels/backend.h"

namespace lockstep {

// 0 on a host with no NVIDIA driver or no visible GPU. A driver that is present and does not work
// is an error.
Result<int> count_cuda_devices();

// Activations are bf16, as are weights that are not blocked. Needs compute capability 8.0 or later.
Result<std::unique_ptr<Backend>> open_cuda_backend(int index);

struct OpenQueue;

// The device and stream behind a CUDA backend, for code that queues kernels of its own in order
// with the backend's. Null for any other backend.
const OpenQueue* cuda_queue_of(const Backend& backend);

}  // namespace lockstep
