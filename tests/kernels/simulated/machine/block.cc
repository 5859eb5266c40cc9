#include "tests/kernels/simulated/machine/block.h"

#include <execinfo.h>
#include <sys/mman.h>
#include <unistd.h>

#include <boost/context/fiber.hpp>
#include <random>
#include <span>
#include <utility>

#include "base/check.h"
#include "base/range.h"

namespace lockstep::simulated {
namespace {

using boost::context::fiber;

constexpr int kBarriers = 16;

struct Thread {
  fiber paused;
  WarpState* warp = nullptr;
  int number = 0;
  Extent place{};
};

struct Barrier {
  uint32_t arrived = 0, waiting = 0;  // sets of warps
  int warps = 0;                      // that open it; 0 for all that have not exited
  BarrierVotes votes{};
  bool ordered = false;
  Site site;
};

// Never destroyed, since its fibers never end.
struct Block {
  BlockRun run{};
  std::minstd_rand random;
  std::array<WarpState, kMostThreads / kLanes> every_warp{};
  std::span<WarpState> warps;
  uint32_t alive = 0;  // a set of warps
  std::array<Barrier, kBarriers> barriers;
  std::array<Thread, kMostThreads> threads;
  Thread host;
  Thread* running = &host;
  Thread* previous = nullptr;
  WarpState* turn = nullptr;  // none: the next is to be drawn
}& block = *new Block;

std::string name_of(Site site) { return fmt::format("{}:{}", site.file_name(), site.line()); }

[[noreturn]] void report_deadlock() {
  std::string waits;
  for (size_t i = 0; i < block.warps.size(); ++i) {
    for (const Meeting& meeting : block.warps[i].meetings) {
      waits += fmt::format("\n  lanes {:#010x} of warp {} are at {}, {}", meeting.arrived, i,
                           meeting.name, name_of(meeting.site));
    }
    if (block.warps[i].asleep != 0) waits += fmt::format("\n  warp {} is at an mbarrier", i);
  }
  for (int i = 0; i < kBarriers; ++i) {
    const Barrier& barrier = block.barriers[i];
    if (barrier.waiting == 0) continue;
    waits += fmt::format("\n  warps {:#x} are at barrier {}, {}", barrier.waiting, i,
                         name_of(barrier.site));
  }
  fault("divergence: every thread waits for another{}", waits);
}

Thread& next_thread() {
  const auto can_run = [](const WarpState& warp) { return warp.ready != 0 && !warp.held; };
  if (!block.turn || !can_run(*block.turn)) {
    if (block.alive == 0) return block.host;
    int seen = 0;
    for (WarpState& warp : block.warps) {
      if (can_run(warp) && block.random() % ++seen == 0) block.turn = &warp;
    }
    if (seen == 0) report_deadlock();
  }
  WarpState& warp = *block.turn;
  const int lane = warp.descending ? std::bit_width(warp.ready) - 1 : std::countr_zero(warp.ready);
  warp.ready &= ~(1u << lane);
  return block.threads[(&warp - block.warps.data()) * kLanes + lane];
}

void yield() {
  Thread& next = next_thread();
  if (&next == block.running) return;
  block.previous = std::exchange(block.running, &next);
  running_thread = {next.number, next.warp};
  fiber resumer = std::move(next.paused).resume();
  block.previous->paused.swap(resumer);
}

void open_if_full(Barrier& barrier) {
  const bool full = barrier.warps > 0 ? std::popcount(barrier.arrived) == barrier.warps
                                      : (block.alive & ~barrier.arrived) == 0;
  if (!full) return;
  for_each_lane(barrier.waiting, [&](int index) {
    WarpState& warp = block.warps[index];
    warp.held = false;
    if (barrier.ordered) warp.ordered = kWholeWarp;
    warp.operands[0].result = std::bit_cast<uint64_t>(barrier.votes);
    for (LaneOperands& lane : warp.operands) lane.result = warp.operands[0].result;
  });
  barrier = {};
  block.turn = nullptr;
}

struct Arrival {
  uint16_t barrier, warps, waits, vote;
};

// Barriers count whole warps, whose lanes meet first.
void complete_arrival(WarpState& warp, uint32_t lanes) {
  const LaneOperands& first = warp.operands[std::countr_zero(lanes)];
  const auto arrival = std::bit_cast<Arrival>(first.value);
  const auto site = std::bit_cast<Site>(first.argument);
  const uint32_t bit = 1u << (&warp - block.warps.data());
  Barrier& barrier = block.barriers[arrival.barrier];
  if (barrier.arrived & bit) fault("a warp reaches one barrier twice, at {}", name_of(site));
  if (barrier.arrived != 0 && (barrier.warps != arrival.warps ||
                               (arrival.warps == 0 && barrier.site.line() != site.line()))) {
    fault("divergence: the barriers at {} and {} differ", name_of(barrier.site), name_of(site));
  }
  for_each_lane(lanes, [&](int lane) {
    barrier.votes.ayes += std::bit_cast<Arrival>(warp.operands[lane].value).vote;
    ++barrier.votes.voters;
  });
  barrier.arrived |= bit;
  barrier.warps = arrival.warps;
  barrier.ordered |= warp.ordered != 0;
  barrier.site = site;
  if (arrival.waits) {
    barrier.waiting |= bit;
    warp.held = true;
  }
  open_if_full(barrier);
}

BarrierVotes arrive(Arrival arrival, Site site) {
  LaneOperands& own = own_operands();
  own.value = std::bit_cast<uint64_t>(arrival);
  own.argument = std::bit_cast<uint64_t>(site);
  meet({"a barrier", complete_arrival, kWholeWarp, site});
  return std::bit_cast<BarrierVotes>(own.result);
}

void complete_meetings(WarpState& warp) {
  for (size_t i = warp.meetings.size(); i-- > 0;) {
    if (warp.meetings[i].arrived != (warp.meetings[i].mask & warp.alive)) continue;
    const Meeting meeting = warp.meetings[i];
    warp.meetings.erase(warp.meetings.begin() + static_cast<int>(i));
    if (warp.ordered & meeting.arrived) warp.ordered |= meeting.arrived;
    warp.ready |= meeting.arrived;
    warp.descending = block.random() % 2 != 0;
    meeting.complete(warp, meeting.arrived);
  }
}

void exit_thread() {
  WarpState& warp = own_warp();
  warp.alive &= ~(1u << own_lane());
  complete_meetings(warp);
  if (warp.alive == 0) {
    block.alive &= ~(1u << thread_number() / kLanes);
    open_if_full(block.barriers[0]);
  }
  yield();
}

// Boost's StackAllocator, for the stack of one thread.
struct StackOf {
  int thread;

  boost::context::stack_context allocate() const {
    static auto* const stacks =
        static_cast<std::byte*>(mmap(nullptr, kMostThreads * kStackBytes, PROT_NONE,
                                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    first_stack = reinterpret_cast<uintptr_t>(stacks);
    const size_t guard = getpagesize();
    std::byte* const bottom = stacks + thread * kStackBytes + guard;
    LS_CHECK(mprotect(bottom, kStackBytes - guard, PROT_READ | PROT_WRITE) == 0);
    boost::context::stack_context stack;
    stack.size = kStackBytes - guard - thread % 64 * 1280;  // tops in different sets of the cache
    stack.sp = bottom + stack.size;
    return stack;
  }

  void deallocate(boost::context::stack_context&) const {}
};

fiber run_threads(fiber&& resumer) {
  block.previous->paused = std::move(resumer);
  for (;;) {
    block.run.kernel();
    exit_thread();
  }
}

}  // namespace

void run_block(const BlockRun& run) {
  const int count = static_cast<int>(block_extent.x * block_extent.y * block_extent.z);
  block.run = run;
  block.random.seed(run.seed);
  block.warps = std::span(block.every_warp).first(ceil_div(count, kLanes));
  block.alive = kWholeWarp >> (kLanes - block.warps.size());
  block.barriers = {};
  block.turn = nullptr;
  for (WarpState& warp : block.warps) {
    warp.ordered = 0;
    warp.descending = block.random() % 2 != 0;
  }
  for (int i = 0; i < count; ++i) {
    Thread& thread = block.threads[i];
    if (!thread.paused) {
      thread = {fiber(std::allocator_arg, StackOf{i}, run_threads), &block.warps[i / kLanes], i};
    }
    const unsigned row = i / block_extent.x;
    thread.place = {i % block_extent.x, row % block_extent.y, row / block_extent.y};
    thread.warp->ready = thread.warp->alive |= 1u << i % kLanes;
  }
  yield();
}

int lane_index() { return own_lane(); }
Extent thread_place() { return block.running->place; }
Extent block_place() { return block.run.place; }

void meet(const Meeting& meeting) {
  WarpState& warp = own_warp();
  const uint32_t bit = 1u << own_lane();
  if ((meeting.mask & bit) == 0) {
    fault("{} at {} has a mask without the caller", meeting.name, name_of(meeting.site));
  }
  Meeting* joined = nullptr;
  for (Meeting& open : warp.meetings) {
    if (open.complete == meeting.complete && open.mask == meeting.mask &&
        open.site.line() == meeting.site.line()) {
      joined = &open;
    }
  }
  if (!joined) joined = &warp.meetings.emplace_back(meeting);
  joined->arrived |= bit;
  if (joined->arrived == (meeting.mask & warp.alive)) complete_meetings(warp);
  yield();
}

void sleep_thread() {
  own_warp().asleep |= 1u << own_lane();
  yield();
}

// The warp keeps its turn: kernels count on its lanes never being a whole phase apart.
void wake_threads() {
  for (WarpState& warp : block.warps) warp.ready |= std::exchange(warp.asleep, 0);
}

BarrierVotes meet_block(bool vote, Site site) { return arrive({0, 0, true, vote}, site); }

void meet_numbered(int barrier, int threads, bool waits, Site site) {
  if (barrier < 0 || barrier >= kBarriers || threads <= 0 || threads % kLanes != 0) {
    fault("there is no barrier {} for {} threads, at {}", barrier, threads, name_of(site));
  }
  arrive({static_cast<uint16_t>(barrier), static_cast<uint16_t>(threads / kLanes), waits, 0}, site);
}

void report_fault(const std::string& message) {
  fmt::print(stderr, "simulated GPU: {}\n", message);
  if (block.running != &block.host) {
    const Extent place = block.run.place;
    fmt::print(stderr,
               "in thread {} of block ({}, {}, {}); `addr2line -Cipe PROGRAM` reads these:\n",
               thread_number(), place.x, place.y, place.z);
    std::array<void*, 12> calls{};
    backtrace_symbols_fd(calls.data(), backtrace(calls.data(), calls.size()), STDERR_FILENO);
  }
  std::abort();
}

}  // namespace lockstep::simulated
