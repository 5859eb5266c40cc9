// The tensor cores' instructions. Layouts are those of the PTX ISA's sections on mma.m16n8k16 and
// on wgmma's matrices in shared memory, where g = lane / 4 and t = lane % 4.

#include <algorithm>
#include <cstring>
#include <deque>

#include "base/dtype.h"
#include "tests/kernels/simulated/machine/block.h"
#include "tests/kernels/simulated/machine/shared_memory.h"

namespace lockstep::simulated {
namespace {

using Eight = std::array<uint16_t, 8>;
using LeftBits = std::array<std::array<Eight, 2>, 16>;  // [row][k / 8][k % 8]
using RightBits = std::array<Eight, 16>;                // [k][column]

LeftBits left_from_registers(const WarpState& warp) {
  LeftBits a;
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const uint32_t pair = warp.operands[lane].words[i];
      std::memcpy(&a[lane / 4 + i % 2 * 8][i / 2][lane % 4 * 2], &pair, sizeof pair);
    }
  }
  return a;
}

FourFloats widened(const uint16_t* bits, bool f16) {
  if (f16) {
    return FourFloats{f16_to_float(bits[0]), f16_to_float(bits[1]), f16_to_float(bits[2]),
                      f16_to_float(bits[3])};
  }
  return std::bit_cast<FourFloats>(FourWords{bits[0], bits[1], bits[2], bits[3]} << 16);
}

// Adds to each lane's `sums`. Products are exact. Their sum is in float32 and in order, where a
// tensor core aligns and truncates them: the last bits differ from a GPU's.
void add_product(WarpState& warp, const LeftBits& a_bits, const RightBits& b_bits, bool f16) {
  ++counts.products;
  float a[16][16];
  FourFloats b[16][2];
  for (int i = 0; i < 16; ++i) {
    for (int k = 0; k < 16; k += 4) {
      const FourFloats four = widened(&a_bits[i][k / 8][k % 8], f16);
      std::memcpy(&a[i][k], &four, sizeof four);
    }
    for (int column = 0; column < 8; column += 4)
      b[i][column / 4] = widened(&b_bits[i][column], f16);
  }
  for (int g = 0; g < 8; ++g) {
    FourFloats sums[2][2] = {};  // rows g and g + 8, in halves
    for (int k = 0; k < 16; ++k) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) sums[i / 2][i % 2] += a[g + i / 2 * 8][k] * b[k][i % 2];
    }
#pragma GCC unroll 4
    for (int t = 0; t < 4; ++t) {
      const FourFloats &upper = sums[0][t / 2], &lower = sums[1][t / 2];
      const int at = t % 2 * 2;
      warp.operands[4 * g + t].sums +=
          FourFloats{upper[at], upper[at + 1], lower[at], lower[at + 1]};
    }
  }
}

void complete_mma(WarpState& warp, uint32_t lanes) {
  require_whole_warp(lanes);
  RightBits b;
  for (int lane = 0; lane < kLanes; ++lane) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      b[lane % 4 * 2 + i % 2 + i / 2 * 8][lane / 4] = warp.operands[lane].value >> i * 16;
    }
  }
  add_product(warp, left_from_registers(warp), b, warp.operands[0].argument != 0);
}

class Descriptor {
 public:
  explicit Descriptor(uint64_t bits) : bits_(bits) {
    if (bits >> 46 != 1 << 16) fault("descriptor {:#x} has no plain 128-byte swizzle", bits);
  }

  // Eight neighbours in a row of 128 bytes. The next 64 columns are the leading offset away.
  Eight at(int row, int column) const {
    const uint32_t address =
        field(0) + row / 8 * field(32) + row % 8 * 128 + column / 64 * field(16) + column % 64 * 2;
    return *static_cast<const Eight*>(swizzled_operand(address));
  }

 private:
  uint32_t field(int bit) const { return (bits_ >> bit & 0x3fff) * 16; }

  uint64_t bits_;
};

// A warp's 16 rows of a wgmma. They are computed as late as they may be, at the wait.
struct StartedProduct {
  GroupProduct form;
  std::array<float (*)[4], kLanes> c;
  LeftBits a;
  std::vector<RightBits> b;
  int group;
};

struct WarpProducts {
  std::deque<StartedProduct> started;
  int open_group = 0;
  bool fenced = false;
};

std::array<WarpProducts, kMostThreads / kLanes> products_of_warps;

WarpProducts& own_products() { return products_of_warps[thread_number() / kLanes]; }

LeftBits left_from_shared(const GroupProduct& form) {
  const Descriptor rows(form.a);
  const int first = thread_number() / kLanes % 4 * 16;
  LeftBits a;
  for (int i = 0; i < 16; ++i) a[i] = {rows.at(first + i, 0), rows.at(first + i, 8)};
  return a;
}

std::vector<RightBits> right_from_shared(const GroupProduct& form) {
  const Descriptor rows(form.b);
  std::vector<RightBits> b(form.blocks);
  for (int n = 0; n < form.blocks; ++n) {
    for (int i = 0; i < 16; ++i) {
      if (form.b_transposed) {
        b[n][i] = rows.at(i, 8 * n);
        continue;
      }
      const Eight along_k = rows.at(8 * n + i % 8, i / 8 * 8);
      for (int k = 0; k < 8; ++k) b[n][i / 8 * 8 + k][i % 8] = along_k[k];
    }
  }
  return b;
}

void complete_start(WarpState& warp, uint32_t lanes) {
  require_whole_warp(lanes);
  WarpProducts& own = own_products();
  if (!own.fenced) fault("a wgmma has no wgmma_fence() before it");
  const auto form_of = [&](int lane) {
    return std::bit_cast<const GroupProduct*>(warp.operands[lane].value);
  };
  const GroupProduct& form = *form_of(0);
  StartedProduct& product = own.started.emplace_back(
      StartedProduct{.form = form,
                     .a = form.a_words ? left_from_registers(warp) : left_from_shared(form),
                     .b = right_from_shared(form),
                     .group = own.open_group});
  for (int lane = 0; lane < kLanes; ++lane) {
    const GroupProduct& other = *form_of(lane);
    if (other.a != form.a || other.b != form.b || other.add != form.add) {
      fault("divergence: the lanes of a wgmma have different descriptors");
    }
    product.c[lane] = other.c;
  }
}

void finish(WarpState& warp, const StartedProduct& product) {
  const GroupProduct& form = product.form;
  if (right_from_shared(form) != product.b ||
      (!form.a_words && left_from_shared(form) != product.a)) {
    fault("an operand of a wgmma changed before the wait for it");
  }
  for (int n = 0; n < form.blocks; ++n) {
    for (int lane = 0; lane < kLanes; ++lane) {
      warp.operands[lane].sums =
          form.add ? std::bit_cast<FourFloats>(product.c[lane][n]) : FourFloats{};
    }
    add_product(warp, product.a, product.b[n], form.f16);
    for (int lane = 0; lane < kLanes; ++lane) {
      std::memcpy(product.c[lane][n], &warp.operands[lane].sums, sizeof(FourFloats));
    }
  }
}

void complete_wait(WarpState& warp, uint32_t lanes) {
  require_whole_warp(lanes);
  WarpProducts& own = own_products();
  const int first_pending = own.open_group - static_cast<int>(warp.operands[0].value);
  for (; !own.started.empty() && own.started.front().group < first_pending;
       own.started.pop_front()) {
    finish(warp, own.started.front());
  }
  own.fenced = !own.started.empty();
}

}  // namespace

FourFloats multiply(FourFloats c, FourWords a, uint32_t b0, uint32_t b1, bool f16, Site site) {
  LaneOperands& own = own_operands();
  own = {.words = a, .sums = c, .value = uint64_t{b1} << 32 | b0, .argument = f16};
  meet({"mma", complete_mma, kWholeWarp, site});
  return own.sums;
}

bool has_products_in_flight() { return !own_products().started.empty(); }

void fence_products() { own_products().fenced = true; }

void start_product(const GroupProduct& product, Site site) {
  LaneOperands& own = own_operands();
  own.value = std::bit_cast<uint64_t>(&product);
  if (product.a_words) std::memcpy(&own.words, product.a_words, sizeof own.words);
  meet({"wgmma", complete_start, kWholeWarp, site});
}

void close_product_group(Site site) {
  const auto complete = [](WarpState&, uint32_t) { ++own_products().open_group; };
  meet({"wgmma_commit", complete, kWholeWarp, site});
}

void await_product_groups(int pending, Site site) {
  own_operands().value = pending;
  meet({"wgmma_wait", complete_wait, kWholeWarp, site});
}

}  // namespace lockstep::simulated
