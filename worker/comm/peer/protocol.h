#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/range.h"

// What the peer transport keeps in memory.
//
// Two ranks are joined by a port in each direction. A rank only writes to its peers' ports and only
// reads its own, so no load crosses between GPUs. A port has independent lanes, each a ring of
// slots served by one block at either end. With n counting a lane's pieces from 0, for ever:
//
//   sender    acquire taken > n - kSlots;  fill slot n % kSlots;  barrier;  release posted = n + 1
//   receiver  barrier;  release taken = n;  acquire posted > n;  barrier;  read the slot
//
// The receiver frees a slot when it comes for the next piece, which hides that fence in its wait.

namespace lockstep {

inline constexpr int kMaxPeerRanks = 16;
inline constexpr int kLanes = 32;
inline constexpr int kSlots = 4;
inline constexpr int kSlotBytes = 60 << 10;  // so that a port just fits four 2 MiB pages

struct Port {
  struct alignas(128) Count {
    uint64_t value;
  };

  Count posted[kLanes];  // pieces that the writer has put in these slots
  Count taken[kLanes];   // pieces that the writer has finished reading from the opposite port
  // For a piece of a message that is filled only in part: the bytes of all that is filled.
  alignas(128) int64_t labels[kLanes][kSlots];
  std::byte slots[kLanes][kSlots][kSlotBytes];
};

// In a rank's device memory, so that a replayed graph goes on counting.
struct Progress {
  uint64_t sent[kMaxPeerRanks][kLanes];
  uint64_t received[kMaxPeerRanks][kLanes];
  // A wait gave up. What the rank computes next is undefined, so it must never signal again.
  int broken;
};

// In mapped host memory, where either side reaches it while a kernel runs.
struct Alarm {
  int aborted = 0;
  int late_rank = -1;  // the first that missed a deadline
};

// A rank's view of all that, as kernels take it.
struct Wiring {
  int rank = 0;
  int ranks = 0;
  // Lanes in use, the same on every rank: few enough that all of a kernel's blocks run at once.
  int reduce_lanes = 0;
  int transfer_lanes = 0;
  bool shares_gpu = false;
  int64_t patience_ns = 0;
  Progress* progress = nullptr;
  Alarm* alarm = nullptr;
  Port* from[kMaxPeerRanks] = {};
  Port* to[kMaxPeerRanks] = {};
};

// Both ends cut a message alike, from its size alone. Piece i takes lane i % lanes.
constexpr int piece_bytes(int64_t message_bytes, int lanes) {
  constexpr int64_t kLeast = 8 << 10;  // one load by each thread of a block
  const int64_t even = round_up(ceil_div(message_bytes, lanes), 128);
  return static_cast<int>(std::clamp(even, int64_t{kLeast}, int64_t{kSlotBytes}));
}

// The lanes that have a piece of such a message.
constexpr int lanes_taken(int64_t message_bytes, int lanes) {
  const int64_t pieces = ceil_div(message_bytes, piece_bytes(message_bytes, lanes));
  return static_cast<int>(std::min<int64_t>(pieces, lanes));
}

}  // namespace lockstep
