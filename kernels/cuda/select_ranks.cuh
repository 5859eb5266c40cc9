#pragma once

// Puts a block's best candidates in order of score, without choosing or sorting them first. They
// are dealt into buckets by their distance from the best, and each counts those that precede it in
// its own.

#include "kernels/cuda/select_block.cuh"

namespace lockstep {

// Counting takes the square of a bucket's size, so ties and outliers need a sort.
inline constexpr int kLargestBucket = 64;
inline constexpr int kRankedRoom = kMaxSelected + kLargestBucket;

__device__ inline uint32_t best_key(const Candidates& candidates) {
  __shared__ uint32_t of_warp[kWarp];
  uint32_t best = kWorstKey;
  candidates.for_each([&](int round, int i) { best = min(best, candidates.keys[round][i]); });
  best = __reduce_min_sync(kAllLanes, best);
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = best;
  __syncthreads();
  return __reduce_min_sync(kAllLanes, of_warp[threadIdx.x % kWarp]);
}

// Writes the indices of the best `k`, whose keys are at most `last`, and then -1. If a bucket is
// too large it writes nothing, leaves `bins` as zeros again, and returns false.
__device__ inline bool write_ranked(const Candidates& candidates, uint32_t last, int k, int* bins,
                                    unsigned long long (&dealt)[kRankedRoom], int32_t* out) {
  const int thread = static_cast<int>(threadIdx.x);
  const uint32_t best = min(best_key(candidates), last);
  const int shift = 32 - __clz(static_cast<int>((last - best) / kSelectBins));
  const auto bucket_of = [&](uint32_t key) { return (key - best) >> shift; };
  candidates.for_each([&](int round, int i) {
    const uint32_t key = candidates.keys[round][i];
    if (key <= last) atomicAdd(&bins[bucket_of(key)], 1);
  });
  __syncthreads();

  // Each bin becomes its bucket's start, and dealing moves it on to its end.
  int2& own = reinterpret_cast<int2*>(bins)[thread];
  const int2 sizes = own;
  const RunningSum places = scan_block(sizes.x + sizes.y);
  const int2 starts{places.before, places.before + sizes.x};
  own = starts;
  if (__syncthreads_or((starts.x < k && sizes.x > kLargestBucket) ||
                       (starts.y < k && sizes.y > kLargestBucket))) {
    own = {0, 0};
    __syncthreads();
    return false;
  }
  candidates.for_each([&](int round, int i) {
    const uint32_t key = candidates.keys[round][i];
    if (key > last) return;
    const int place = atomicAdd(&bins[bucket_of(key)], 1);
    if (place < kRankedRoom) dealt[place] = uint64_t{key} << 32 | (candidates.first[round] + i);
  });
  __syncthreads();

  for (int place = thread; place < min(places.total, k + kLargestBucket); place += kSelectThreads) {
    const unsigned long long entry = dealt[place];
    const uint32_t bucket = bucket_of(static_cast<uint32_t>(entry >> 32));
    const int start = bucket == 0 ? 0 : bins[bucket - 1], end = bins[bucket];
    if (start >= k) break;
    int rank = start;
#pragma unroll 2
    for (int other = start; other < end; ++other) rank += dealt[other] < entry;
    if (rank < k) out[rank] = static_cast<int32_t>(static_cast<uint32_t>(entry));
  }
  for (int rank = places.total + thread; rank < k; rank += kSelectThreads) out[rank] = -1;
  return true;
}

}  // namespace lockstep
