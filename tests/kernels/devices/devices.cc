#include "tests/kernels/devices/devices.h"

#include <malloc.h>

#include "kernels/cpu/cpu_backend.h"
#include "tests/support/results.h"
#ifdef LOCKSTEP_CUDA
#include "kernels/cuda/cuda_backend.h"
#endif

namespace lockstep {

std::vector<std::string> tested_devices() { return {"cpu", "cuda"}; }

// Backends are never destroyed: the CUDA runtime may be gone by the time that statics are.
Backend* shared_backend(const std::string& device) {
  if (device == "cpu") {
    static Backend* const cpu = open_cpu_backend().release();
    return cpu;
  }
#ifdef LOCKSTEP_CUDA
  static Backend* const cuda = []() -> Backend* {
    if (must(count_cuda_devices()) == 0) return nullptr;
    // A GPU's cases are large, and fresh pages for each of their matrices cost more than the rest.
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
    return must(open_cuda_backend(0)).release();
  }();
  return cuda;
#else
  return nullptr;
#endif
}

}  // namespace lockstep
