#pragma once

#include <cuda_runtime.h>

namespace lockstep::ptx {

inline void fence_bulk_copies() { simulated::fence_shared_writes(); }

inline void init_barrier(uint32_t barrier, int arrivals) {
  simulated::init_phases(barrier, arrivals);
}

inline void arrive(uint32_t barrier) { simulated::count_in_phase(barrier, 1, 0); }
inline void await(uint32_t barrier, int phase) { simulated::await_phase(barrier, phase & 1); }

}  // namespace lockstep::ptx
