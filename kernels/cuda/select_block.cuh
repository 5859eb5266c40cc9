#pragma once

// A block's exact choice among up to kSelectCapacity values, which it holds in registers. Threads
// hold quads, or four neighbours. In each round a warp takes 32 quads in a row, and it takes all
// its rounds before the next warp begins.

#include "kernels/cuda/scan.cuh"
#include "kernels/plan/index_tiling.h"

namespace lockstep {

inline constexpr int kSelectThreads = 1024;
inline constexpr int kQuadSize = 4;
inline constexpr int kSelectRounds = kSelectCapacity / kQuadSize / kSelectThreads;
inline constexpr int kSelectBins = 2 * kSelectThreads;

// A score's distance below +inf, in steps of one float. Both zeros have one key, and the keys of
// all NaNs come after that of -inf.
inline constexpr uint32_t kZeroKey = 0x7f800000u;
inline constexpr uint32_t kWorstKey = 2 * kZeroKey;
__device__ inline uint32_t select_key(float score) {
  const uint32_t bits = __float_as_uint(score);
  return bits >> 31 ? kZeroKey + (bits - 0x80000000u) : kZeroKey - bits;
}

struct SelectBin {
  uint32_t number;
  int size;
  int before;  // the sum of the earlier bins
};

// Waits for the block's counts, finds the bin in which their sum reaches `wanted`, and empties all.
// Only the warp that has it scans its lanes: an instruction that all 32 warps run takes 8 cycles.
__device__ inline SelectBin find_bin(int* bins, int wanted) {
  __shared__ int of_warp[kWarp];
  __shared__ SelectBin found;
  const unsigned lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  int2* const own = reinterpret_cast<int2*>(bins) + threadIdx.x;
  __syncthreads();
  const int2 sizes = *own;
  *own = {0, 0};
  const int both = sizes.x + sizes.y;
  const int total = __reduce_add_sync(kAllLanes, both);
  if (lane == 0) of_warp[warp] = total;
  __syncthreads();
  int before = __reduce_add_sync(kAllLanes, lane < warp ? of_warp[lane] : 0);
  if (before < wanted && wanted <= before + total) {
    before += static_cast<int>(scan_lanes(both)) - both;
    if (before < wanted && wanted <= before + both) {
      found = wanted <= before + sizes.x
                  ? SelectBin{2 * threadIdx.x, sizes.x, before}
                  : SelectBin{2 * threadIdx.x + 1, sizes.y, before + sizes.x};
    }
  }
  __syncthreads();
  return found;
}

// Every thread of the block makes every call. A set has bit 4 * round + i for each of its members.
struct Candidates {
  int rounds;
  unsigned first[kSelectRounds];  // the index of each quad's first value; they ascend
  uint32_t keys[kSelectRounds][kQuadSize];

  // Which quad of all the block's the thread has in a round.
  __device__ unsigned quad(int round) const {
    return (threadIdx.x / kWarp * rounds + round) * kWarp + threadIdx.x % kWarp;
  }

  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int round = 0; round < kSelectRounds; ++round) {
      if (round >= rounds) break;
#pragma unroll
      for (int i = 0; i < kQuadSize; ++i) visit(round, i);
    }
  }

  struct Cut {
    uint32_t last;  // the worst key that is taken
    int ties;       // how many that equal it are; 0: all
  };

  // Where the best `k` end. Only `count` can be other than NaN. The kSelectBins `bins` are zeros
  // before and after.
  __device__ Cut cut_of(int k, int count, int* bins) const {
    if (count <= k) return {kWorstKey, 0};
    const Cut cut = find_cut(k, bins);
    return cut.last <= kWorstKey ? cut : Cut{kWorstKey, 0};
  }

  // Writes the indices of those before a cut to `out`, ascending, and returns how many there are.
  __device__ int choose(Cut cut, int* out) const {
    const uint32_t last = cut.last;
    unsigned chosen = set_of([&](uint32_t key) { return key <= last; });
    if (cut.ties > 0) {
      number(set_of([&](uint32_t key) { return key == last; }), [&](int round, int i, int place) {
        if (place >= cut.ties) chosen &= ~(1u << (round * kQuadSize + i));
      });
    }
    const int total = number(chosen, [&](int round, int i, int place) {
      out[place] = static_cast<int>(first[round]) + i;
    });
    __syncthreads();
    return total;
  }

 private:
  template <class Test>
  __device__ unsigned set_of(Test test) const {
    unsigned set = 0;
    for_each([&](int round, int i) {
      if (test(keys[round][i])) set |= 1u << (round * kQuadSize + i);
    });
    return set;
  }

  // Fixes 11, 11 and 10 bits of the cut, and stops early once it falls between two bins.
  __device__ Cut find_cut(int wanted, int* bins) const {
    int shift = 21;
    for_each([&](int round, int i) { atomicAdd(&bins[keys[round][i] >> shift], 1); });
#pragma unroll 1
    for (uint32_t low = 0;;) {
      const SelectBin bin = find_bin(bins, wanted);
      const uint32_t span = 1u << shift;
      low += bin.number * span;
      wanted -= bin.before;
      if (bin.size == wanted) return {low + (span - 1), 0};
      if (shift == 0) return {low, wanted};
      shift = max(shift - 11, 0);
      for_each([&](int round, int i) {
        const uint32_t offset = keys[round][i] - low;  // a key under `low` wraps
        if (offset < span) atomicAdd(&bins[offset >> shift], 1);
      });
    }
  }

  // Calls visit(round, i, place) for the thread's members of a set, whose places count through the
  // block in order of index. Returns the set's size.
  template <class Visit>
  __device__ int number(unsigned set, Visit visit) const {
    // A warp has at most 128 members in a round, so one scan serves four rounds, with a byte each.
    static_assert(kSelectRounds == 4);
    unsigned counts = 0;
#pragma unroll
    for (int round = 0; round < kSelectRounds; ++round) {
      counts |= static_cast<unsigned>(__popc(set >> round * kQuadSize & 15)) << round * 8;
    }
    const unsigned through = scan_lanes(counts);
    const unsigned of_warp = __shfl_sync(kAllLanes, through, kWarp - 1);
    const auto byte = [](unsigned word, int i) { return static_cast<int>(word >> i * 8 & 255); };
    const RunningSum warps =
        scan_warps(byte(of_warp, 0) + byte(of_warp, 1) + byte(of_warp, 2) + byte(of_warp, 3));
    int round_start = warps.before, place = 0;
    for_each([&](int round, int i) {
      if (i == 0) {
        place = round_start + byte(through - counts, round);
        round_start += byte(of_warp, round);
      }
      if (set >> (round * kQuadSize + i) & 1) visit(round, i, place++);
    });
    return warps.total;
  }
};

}  // namespace lockstep
