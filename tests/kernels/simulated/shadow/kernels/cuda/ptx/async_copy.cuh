#pragma once

#include <cuda_runtime.h>

namespace lockstep::ptx {

inline void copy_or_zero(uint32_t target, const void* source, bool copy) {
  simulated::start_copy(target, source, 16, copy ? 16 : 0);
}

inline void arrive_expecting(uint32_t barrier, int bytes) {
  simulated::count_in_phase(barrier, 1, bytes);
}

inline uint64_t cache_policy(bool) { return 0; }

using simulated::arrive_after_copies;
using simulated::close_copy_group;

template <int kPending>
void await_copy_groups() {
  simulated::await_copy_groups(kPending);
}

}  // namespace lockstep::ptx
