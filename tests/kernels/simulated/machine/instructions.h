#pragma once

#include <cstdint>
#include <source_location>

// What a simulated thread can do besides arithmetic. The headers of ../shadow are made of these.

namespace lockstep::simulated {

// Where a kernel makes a call. Lanes meet only at the same line.
using Site = std::source_location;

struct Extent {
  unsigned x, y, z;
};

// None of these changes while a thread runs.
[[gnu::const]] Extent thread_place();
[[gnu::const]] Extent block_place();
[[gnu::const]] int lane_index();
inline Extent block_extent, grid_extent;

struct BarrierVotes {
  int ayes, voters;
};

// __syncthreads(), which threads that have exited count as having reached.
BarrierVotes meet_block(bool vote, Site site);
// bar.sync, or bar.arrive if it does not wait.
void meet_numbered(int barrier, int threads, bool waits, Site site);

void meet_lanes(uint32_t mask);
// A source that takes no part gives all ones.
uint64_t shuffle(uint32_t mask, uint64_t value, int source, Site site);
// The lanes of `mask` whose value is `wanted`.
uint32_t lanes_with(uint32_t mask, uint64_t value, uint64_t wanted, Site site);

enum class Fold { kAdd, kMin, kMax, kAnd, kOr };
int64_t fold_lanes(uint32_t mask, int64_t value, Fold fold, Site site);

// Vectors travel in registers, where no access is checked.
using FourWords [[gnu::vector_size(16)]] = uint32_t;
using FourFloats [[gnu::vector_size(16)]] = float;

// ldmatrix and stmatrix, of one, two or four 8x8 blocks.
FourWords load_matrices(uint32_t address, int count, bool transposed, Site site);
void store_matrices(uint32_t address, FourWords words, int count, bool transposed, Site site);
// mma.m16n8k16, on f16 or else bf16.
FourFloats multiply(FourFloats c, FourWords a, uint32_t b0, uint32_t b1, bool f16, Site site);

// wgmma.m64nNk16, with N = 8 * blocks.
struct GroupProduct {
  float (*c)[4];
  int blocks;
  const uint32_t* a_words;  // if there is no descriptor `a`
  uint64_t a, b;
  bool b_transposed, f16, add;
};

void fence_products();
void start_product(const GroupProduct& product, Site site);
void close_product_group(Site site);
void await_product_groups(int pending, Site site);

// fence.proxy.async, which must follow a thread's writes to what wgmma will read.
void fence_shared_writes();

// An mbarrier. A phase ends when all have arrived, and as many bytes have landed as they expected.
void init_phases(uint32_t barrier, int arrivals);
void count_in_phase(uint32_t barrier, int arrivals, int expected_bytes);
void await_phase(uint32_t barrier, int parity);

uint32_t shared_address(const void* pointer);
// Checks an access of `bytes`, which must be aligned to as many.
void* shared_pointer(uint32_t address, int bytes);

// cp.async: `read` bytes of the source, and then zeros.
void start_copy(uint32_t target, const void* source, int bytes, int read);
void close_copy_group();
void await_copy_groups(int pending);
// cp.async.mbarrier.arrive.noinc. The thread's copies land at once.
void arrive_after_copies(uint32_t barrier);

// A tensor in global memory, innermost dimension first, whose boxes have rows of 128 bytes.
struct BoxSource {
  const char* data;
  int64_t sizes[4], stride_bytes[4];
  int box[4];
};

struct BoxCorner {
  int row, run, outer;
};

// cp.async.bulk.tensor from (0, row, run, outer), with the 128-byte swizzle. It lands at once. Rows
// outside the tensor become zeros; no kernel means to leave it in another dimension.
void copy_box(uint32_t target, const BoxSource& source, BoxCorner corner, uint32_t barrier);

// clusterlaunchcontrol.try_cancel: the number of a block that will now not start, or -1.
int cancel_block();

void admit_next_kernel();
void await_earlier_kernels();

}  // namespace lockstep::simulated
