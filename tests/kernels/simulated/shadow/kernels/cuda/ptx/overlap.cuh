#pragma once

#include <cuda_runtime.h>

namespace lockstep::ptx {

using simulated::admit_next_kernel;
using simulated::await_earlier_kernels;

}  // namespace lockstep::ptx
