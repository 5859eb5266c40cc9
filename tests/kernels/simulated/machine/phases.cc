// Barriers in shared memory, and the bulk copies that count toward them.

#include <cstring>

#include "tests/kernels/simulated/machine/block.h"
#include "tests/kernels/simulated/machine/global_memory.h"
#include "tests/kernels/simulated/machine/shared_memory.h"

namespace lockstep::simulated {
namespace {

struct Phases {
  int64_t arrivals : 16, missing : 16, missing_bytes : 30;
  uint64_t parity : 1;
};

Phases& phases_at(uint32_t barrier) {
  auto& phases = *static_cast<Phases*>(shared_pointer(barrier, sizeof(Phases)));
  if (phases.arrivals <= 0) fault("the mbarrier at {:#x} is not initialised", barrier);
  return phases;
}

}  // namespace

void init_phases(uint32_t barrier, int arrivals) {
  *static_cast<Phases*>(shared_pointer(barrier, sizeof(Phases))) = {arrivals, arrivals};
}

void count_in_phase(uint32_t barrier, int arrivals, int expected_bytes) {
  Phases& phases = phases_at(barrier);
  phases.missing -= arrivals;
  phases.missing_bytes += expected_bytes;
  if (phases.missing < 0) fault("too many arrive at the mbarrier at {:#x}", barrier);
  if (phases.missing > 0 || phases.missing_bytes != 0) return;
  phases.missing = phases.arrivals;
  phases.parity ^= 1;
  wake_threads();
}

void await_phase(uint32_t barrier, int parity) {
  while (static_cast<int>(phases_at(barrier).parity) == parity) sleep_thread();
}

void arrive_after_copies(uint32_t barrier) {
  close_copy_group();
  await_copy_groups(0);
  count_in_phase(barrier, 1, 0);
}

void copy_box(uint32_t target, const BoxSource& source, BoxCorner corner, uint32_t barrier) {
  if (corner.run < 0 || corner.run + source.box[2] > source.sizes[2] || corner.outer < 0 ||
      corner.outer + source.box[3] > source.sizes[3]) {
    fault("a box is outside its tensor");
  }
  const int rows = source.box[1] * source.box[2] * source.box[3];
  for (int i = 0; i < rows; ++i) {
    static constexpr char kZeros[128] = {};
    const int row = corner.row + i % source.box[1], run = i / source.box[1];
    const char* from = kZeros;
    if (row >= 0 && row < source.sizes[1]) {
      from = source.data + row * source.stride_bytes[1] +
             (corner.run + run % source.box[2]) * source.stride_bytes[2] +
             (corner.outer + run / source.box[2]) * source.stride_bytes[3];
      check_global_access(from, 128, false);
    }
    for (int at = 0; at < 128; at += 16) {
      std::memcpy(shared_pointer(swizzled(target + i * 128 + at), 16), from + at, 16);
    }
  }
  count_in_phase(barrier, 0, -rows * 128);
}

}  // namespace lockstep::simulated
