#pragma once

#include "kernels/cuda/ptx/overlap.cuh"
#include "kernels/cuda/ptx/system_scope.cuh"
#include "worker/comm/peer/protocol.h"

// The two ends of a lane. One thread of a block holds an end, and tells the rest through a barrier.

namespace lockstep {

inline constexpr int kPeerThreads = 512;

// A later kernel starts only once all our blocks have, so it cannot keep one of them out. But where
// ranks run side by side on one GPU, it could hold the room that the awaited rank needs.
__device__ inline void begin_exchange(const Wiring& wiring) {
  if (!wiring.shares_gpu) ptx::admit_next_kernel();
  ptx::await_earlier_kernels();
}

// False if the rank was aborted, or a peer was late, before *count reached `least`.
__device__ inline bool await_count(const Wiring& wiring, int peer, const uint64_t* count,
                                   uint64_t least) {
  constexpr int kPollsPerAlarm = 64;  // reading the alarm crosses PCIe
  volatile Alarm* const alarm = wiring.alarm;
  for (int64_t deadline = 0;;) {
    for (int poll = 0; poll < kPollsPerAlarm; ++poll) {
      if (ptx::load_acquire(count) >= least) return true;
    }
    if (alarm->aborted || alarm->late_rank >= 0) break;
    const int64_t now = ptx::nanoseconds();
    if (deadline == 0) deadline = now + wiring.patience_ns;
    if (now > deadline) {
      alarm->late_rank = peer;
      break;
    }
  }
  wiring.progress->broken = 1;
  __threadfence_system();
  return false;
}

class Outlet {
 public:
  __device__ Outlet(const Wiring& wiring, int peer, int lane, bool held)
      : wiring_(wiring), peer_(peer), lane_(lane) {
    if (!held) return;
    sent_ = wiring.progress->sent[peer][lane];
    broken_ = wiring.progress->broken;
  }

  // The next slot to fill, or null if the wait for it gave up.
  __device__ std::byte* reserve() {
    if (broken_) return nullptr;
    const uint64_t* const taken = &wiring_.from[peer_]->taken[lane_].value;
    if (sent_ >= kSlots && !await_count(wiring_, peer_, taken, sent_ - kSlots + 1)) return nullptr;
    return wiring_.to[peer_]->slots[lane_][sent_ % kSlots];
  }

  // Labels the slot that was reserved.
  __device__ void label(int64_t value) { wiring_.to[peer_]->labels[lane_][sent_ % kSlots] = value; }

  // Call it after a barrier that follows the block's writes to the slot.
  __device__ void post() {
    ptx::store_release(&wiring_.to[peer_]->posted[lane_].value, ++sent_);
    wiring_.progress->sent[peer_][lane_] = sent_;
  }

 private:
  const Wiring& wiring_;
  int peer_;
  int lane_;
  uint64_t sent_ = 0;
  bool broken_ = true;
};

class Inlet {
 public:
  __device__ Inlet(const Wiring& wiring, int peer, int lane, bool held)
      : wiring_(wiring), peer_(peer), lane_(lane) {
    if (!held) return;
    received_ = wiring.progress->received[peer][lane];
    broken_ = wiring.progress->broken;
  }

  // The next full slot, or null if the wait for it gave up. It frees the slots before it, so call
  // it after a barrier that follows the block's reads of those.
  __device__ std::byte* next() {
    if (broken_) return nullptr;
    Port* const port = wiring_.from[peer_];
    ptx::store_release(&wiring_.to[peer_]->taken[lane_].value, received_);
    if (!await_count(wiring_, peer_, &port->posted[lane_].value, received_ + 1)) return nullptr;
    std::byte* const slot = port->slots[lane_][received_ % kSlots];
    wiring_.progress->received[peer_][lane_] = ++received_;
    return slot;
  }

  // Of the slot that next() gave.
  __device__ int64_t label() const {
    return __ldcv(&wiring_.from[peer_]->labels[lane_][(received_ - 1) % kSlots]);
  }

 private:
  const Wiring& wiring_;
  int peer_;
  int lane_;
  uint64_t received_ = 0;
  bool broken_ = true;
};

}  // namespace lockstep
