#pragma once

#include <cuda_runtime.h>

namespace lockstep::ptx {

// A simulated cluster is one block.
inline void broadcast_box(uint32_t target, const void* map, int4 at, uint32_t barrier, uint16_t,
                          uint64_t) {
  simulated::copy_box(target, *static_cast<const simulated::BoxSource*>(map), {at.y, at.z, at.w},
                      barrier);
}

}  // namespace lockstep::ptx
