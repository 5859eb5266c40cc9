#include "tests/kernels/simulated/machine/device.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <numeric>
#include <random>
#include <utility>

#include "tests/kernels/simulated/machine/block.h"
#include "tests/kernels/simulated/machine/global_memory.h"
#include "tests/kernels/simulated/machine/shared_memory.h"

namespace lockstep::simulated {
namespace {

constexpr int kSharedBytesUnasked = 48 << 10;
constexpr size_t kMostArgumentBytes = 4096;

std::mutex mutex;
std::mt19937_64 orders;
size_t card_shared_bytes = kMostSharedBytes;
std::map<const void*, size_t> allowed_shared_bytes;

struct {
  void (*run)(const void*);
  alignas(64) std::byte arguments[kMostArgumentBytes];
  bool overlaps, awaited, admitted, admitted_early;
} grid;

std::vector<unsigned> unstarted;  // blocks of the grid, the next one last
bool refused = false;             // whether the running block has failed to cancel one

int64_t volume(Extent extent) { return int64_t{extent.x} * extent.y * extent.z; }

void check_limits(const KernelLaunch& launch) {
  const Extent blocks = launch.grid, threads = launch.block;
  if (volume(blocks) == 0 || blocks.x > INT32_MAX || std::max(blocks.y, blocks.z) > 65535) {
    fault("no grid has {} x {} x {} blocks", blocks.x, blocks.y, blocks.z);
  }
  if (volume(threads) == 0 || volume(threads) > kMostThreads || threads.z > 64) {
    fault("no block has {} x {} x {} threads", threads.x, threads.y, threads.z);
  }
  if (launch.argument_bytes > kMostArgumentBytes) {
    fault("a kernel has {} bytes of arguments", launch.argument_bytes);
  }
}

void check_shared_bytes(const KernelLaunch& launch, size_t static_bytes) {
  const auto allowed = allowed_shared_bytes.find(launch.kernel);
  const bool asked = allowed != allowed_shared_bytes.end();
  if (asked ? launch.shared_bytes > allowed->second ||
                  static_bytes + allowed->second > card_shared_bytes
            : static_bytes + launch.shared_bytes > kSharedBytesUnasked) {
    fault(
        "a kernel has {} bytes of dynamic shared memory and at least {} of static; it asked for {}",
        launch.shared_bytes, static_bytes, asked ? allowed->second : 0);
  }
}

unsigned take_block() {
  const unsigned index = unstarted.back();
  unstarted.pop_back();
  return index;
}

void run_thread() {
  forget_copies();
  if (!grid.overlaps) await_earlier_kernels();
  grid.run(grid.arguments);
  if (has_products_in_flight()) fault("a thread exits before its wait for a wgmma");
}

}  // namespace

std::byte* allocate(int64_t bytes) {
  const std::lock_guard lock(mutex);
  return add_buffer(bytes);
}

void release(std::byte* data) {
  const std::lock_guard lock(mutex);
  remove_buffer(data);
}

void copy(void* target, const void* source, int64_t bytes) {
  if (bytes == 0) return;
  const std::lock_guard lock(mutex);
  check_host_access(target, bytes);
  check_host_access(source, bytes);
  std::memcpy(target, source, bytes);
  settle_writes(0);
}

void fill(void* target, int byte, int64_t bytes) {
  const std::lock_guard lock(mutex);
  check_host_access(target, bytes);
  std::memset(target, byte, bytes);
  settle_writes(0);
}

void synchronize() {
  const std::lock_guard lock(mutex);
  settle_writes(0);
}

void seed_orders(uint64_t seed) {
  const std::lock_guard lock(mutex);
  orders.seed(seed);
}

WorkCounts take_counts() {
  const std::lock_guard lock(mutex);
  return std::exchange(counts, {});
}

void limit_shared_bytes(int bytes) {
  const std::lock_guard lock(mutex);
  card_shared_bytes = bytes;
}

void allow_shared_bytes(const void* kernel, int bytes) {
  const std::lock_guard lock(mutex);
  if (bytes < 0 || bytes > kMostSharedBytes) fault("no block has {} bytes of shared memory", bytes);
  allowed_shared_bytes[kernel] = bytes;
}

void launch(const KernelLaunch& launch) {
  const std::lock_guard lock(mutex);
  check_limits(launch);
  check_shared_bytes(launch, 0);
  grid = {.run = launch.run, .overlaps = launch.overlaps};
  std::memcpy(grid.arguments, launch.arguments, launch.argument_bytes);
  grid_extent = launch.grid;
  block_extent = launch.block;
  ++counts.launches;
  begin_writes();

  unstarted.resize(volume(launch.grid));
  std::iota(unstarted.rbegin(), unstarted.rend(), 0);
  std::shuffle(unstarted.rbegin(), unstarted.rend(), orders);
  const SharedMemory shared(launch.shared_bytes);
  for (bool first = true; !unstarted.empty(); first = false) {
    const unsigned index = take_block();
    refused = false;
    const unsigned row = index / launch.grid.x;
    const Extent place{index % launch.grid.x, row % launch.grid.y, row / launch.grid.y};
    shared.poison();
    run_block({place, run_thread, orders()});
    if (first) check_shared_bytes(launch, shared.static_bytes_written());
  }
  // The rules are those of kernels/cuda/ptx/overlap.cuh.
  if (!grid.awaited) fault("no thread of a grid called await_earlier_kernels()");
  if (!grid.admitted_early) settle_writes(grid.admitted ? 1 : 0);
}

// A card may refuse while blocks remain, as when more urgent work waits.
int cancel_block() {
  if (refused) fault("a block tries to cancel another after a refusal");
  refused = unstarted.empty() || orders() % 8 == 0;
  if (refused) return -1;
  ++counts.cancelled_blocks;
  return static_cast<int>(take_block());
}

void admit_next_kernel() {
  grid.admitted = true;
  grid.admitted_early |= !is_ordered();
}

void await_earlier_kernels() {
  grid.awaited = true;
  own_warp().ordered |= 1u << lane_index();
}

}  // namespace lockstep::simulated
