#pragma once

#include <cuda_runtime.h>

#define LS_HAS_LAUNCH_CONTROL

namespace lockstep::ptx {

inline void try_cancel_block(uint32_t answer, uint32_t barrier) {
  *static_cast<int4*>(simulated::shared_pointer(answer, 16)) = {simulated::cancel_block()};
  simulated::count_in_phase(barrier, 0, -16);
}

inline int cancelled_block(uint32_t answer) {
  return static_cast<const int4*>(simulated::shared_pointer(answer, 16))->x;
}

}  // namespace lockstep::ptx
