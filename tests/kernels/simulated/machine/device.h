#pragma once

#include <cstddef>
#include <cstdint>

#include "tests/kernels/simulated/machine/instructions.h"

// The host's side of the simulated GPU. There is one in a process, with one stream, and each call
// has finished when it returns. Whatever a GPU would refuse or get wrong aborts with a message.

namespace lockstep::simulated {

// An H100's.
inline constexpr int kMostSharedBytes = 227 << 10;

// On 256 bytes, and filled with 0xff.
std::byte* allocate(int64_t bytes);
void release(std::byte* data);
// No kernel overlaps a copy, a fill or a wait.
void copy(void* target, const void* source, int64_t bytes);
void fill(void* target, int byte, int64_t bytes);
void synchronize();

struct KernelLaunch {
  const void* kernel;
  Extent grid, block;
  size_t shared_bytes;
  bool overlaps;  // the kernels before it
  // The arguments are copied, and each thread is given the copy.
  void (*run)(const void* arguments);
  const void* arguments;
  size_t argument_bytes;
};

// For a card that has less. It holds for later launches.
void limit_shared_bytes(int bytes);
void allow_shared_bytes(const void* kernel, int bytes);
void launch(const KernelLaunch& launch);

// Decides the orders of blocks, warps and lanes from here on.
void seed_orders(uint64_t seed);

struct WorkCounts {
  int64_t launches = 0;
  int64_t cancelled_blocks = 0;
  int64_t products = 0;  // of mma
  // 8x8 blocks that ldmatrix or stmatrix moved. Passes beyond one for each are bank conflicts.
  int64_t matrix_blocks = 0, matrix_passes = 0;

  void operator+=(const WorkCounts& more) {
    launches += more.launches;
    cancelled_blocks += more.cancelled_blocks;
    products += more.products;
    matrix_blocks += more.matrix_blocks;
    matrix_passes += more.matrix_passes;
  }
};

// Since the last call.
WorkCounts take_counts();

}  // namespace lockstep::simulated
