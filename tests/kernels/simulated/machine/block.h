#pragma once

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/kernels/simulated/machine/device.h"

// Runs one block at a time, with a fiber for each thread. A warp runs until it is held at a barrier
// or has exited, and then another is drawn. Its lanes take turns from one meeting to the next.

namespace lockstep::simulated {

inline constexpr int kLanes = 32;
inline constexpr int kMostThreads = 1024;
inline constexpr uint32_t kWholeWarp = ~0u;

// What a lane brings to a meeting, and takes from it.
struct LaneOperands {
  FourWords words;
  FourFloats sums;
  uint64_t value, argument, result;
};

struct WarpState;

// One warp-wide instruction, until all of its lanes have come.
struct Meeting {
  const char* name;
  // Runs once, with the lanes that came.
  void (*complete)(WarpState& warp, uint32_t lanes);
  uint32_t mask;
  Site site;
  uint32_t arrived = 0;
};

struct WarpState {
  std::array<LaneOperands, kLanes> operands;
  std::vector<Meeting> meetings;
  // Sets of lanes. Those `ordered` have awaited the earlier kernels, or met a thread that has.
  uint32_t alive = 0, ready = 0, asleep = 0, ordered = 0;
  bool held = false;  // at a barrier
  bool descending = false;
};

template <class Visit>
void for_each_lane(uint32_t lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

struct BlockRun {
  Extent place;
  void (*kernel)();
  uint64_t seed;
};

void run_block(const BlockRun& run);

inline WorkCounts counts;

// Those below are for the thread that is running.

struct RunningThread {
  int number;
  WarpState* warp;
};

inline RunningThread running_thread;

inline int thread_number() { return running_thread.number; }
inline int own_lane() { return thread_number() & (kLanes - 1); }
inline WarpState& own_warp() { return *running_thread.warp; }
inline LaneOperands& own_operands() { return own_warp().operands[own_lane()]; }
inline bool is_ordered() { return (own_warp().ordered >> own_lane() & 1) != 0; }

bool has_products_in_flight();  // of wgmma

// Returns once the meeting is complete.
void meet(const Meeting& meeting);

// For waits on shared memory. A sleeper runs again once another thread has woken all.
void sleep_thread();
void wake_threads();

// The stacks of all threads, side by side.
inline constexpr uintptr_t kStackBytes = 256 << 10;
inline uintptr_t first_stack = -kMostThreads * kStackBytes;

inline bool is_on_a_stack(const void* address) {
  return reinterpret_cast<uintptr_t>(address) - first_stack < kMostThreads * kStackBytes;
}

// Aborts. From a kernel, it also names the thread and lists its calls.
[[noreturn]] void report_fault(const std::string& message);

template <class... Arguments>
[[noreturn, gnu::cold]] void fault(fmt::format_string<Arguments...> format, Arguments... values) {
  report_fault(fmt::vformat(format, fmt::make_format_args(values...)));
}

inline void require_whole_warp(uint32_t lanes) {
  if (lanes != kWholeWarp) fault("divergence: only lanes {:#010x} reach a matrix operation", lanes);
}

}  // namespace lockstep::simulated
