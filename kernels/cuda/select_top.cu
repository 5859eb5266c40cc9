// SelectTop. The whole card reads a long row once, for the maxima of its groups. One block then
// walks down the row's levels: at each it takes the best k, whose groups are the only candidates of
// the next. Among equal maxima it takes the earlier groups, which hold the earlier indices, so the
// result is exact. How much it reads does not depend on the scores.

#include "kernels/cuda/latent_kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/select_ranks.cuh"
#include "kernels/sampling_rule.h"

namespace lockstep {
namespace {

using RankKey = unsigned long long;  // a rank_key(), in the type that shuffles take

struct SelectRow {
  const float* scores;
  float* scratch;
  SelectLevel bottom;

  __device__ SelectRow(const SelectTop& op, int row_floats)
      : scores(op.scores.row<float>(blockIdx.x)),
        scratch(reinterpret_cast<float*>(op.scratch.data) + int64_t{row_floats} * blockIdx.x),
        bottom{counted(op)} {}

  __device__ static int counted(const SelectTop& op) {
    if (!op.last) return op.scores.columns;
    const unsigned seen = static_cast<unsigned>(max(op.last[blockIdx.x], -1)) + 1;
    return static_cast<int>(min(seen / op.rate, static_cast<unsigned>(op.scores.columns)));
  }

  __device__ SelectLevel level(int height) const {
    SelectLevel found = bottom;
#pragma unroll 1
    for (int i = 0; i < height; ++i) found = found.above();
    return found;
  }
};

// A level's values, by quads. Those past its end are NaN.
struct LevelValues {
  const float* values;
  unsigned size;
  unsigned vector_end;  // a quad that starts before this is one load

  __device__ LevelValues(const SelectRow& row, const SelectLevel& level)
      : values(level.end == 0 ? row.scores : row.scratch + level.start),
        size(level.size),
        vector_end(reinterpret_cast<uintptr_t>(values) % 16 == 0 ? size - size % kQuadSize : 0) {}

  // The first loop has no branch, so that all its loads are in flight at once.
  template <int kCount>
  __device__ void load(float4 (&quads)[kCount], const unsigned (&first)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      quads[i] = {NAN, NAN, NAN, NAN};
      if (first[i] < vector_end) quads[i] = *reinterpret_cast<const float4*>(values + first[i]);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (first[i] < vector_end || first[i] >= size) continue;
      const float* const at = values + first[i];
      const unsigned left = size - first[i];
      quads[i] = {at[0], left > 1 ? at[1] : NAN, left > 2 ? at[2] : NAN, left > 3 ? at[3] : NAN};
    }
  }
};

// NaN only if all are. fmaxf() need not pass over a signalling NaN, which a sum makes quiet.
__device__ float highest(float4 quad) {
  return fmaxf(fmaxf(quad.x + 0.0f, quad.y + 0.0f), fmaxf(quad.z + 0.0f, quad.w + 0.0f));
}

// This thread's part of the level above `below`, which `threads` make together.
__device__ void write_maxima(const SelectRow& row, const SelectLevel& below, int thread,
                             int threads) {
  const LevelValues values(row, below);
  const SelectLevel level = below.above();
  for (int first = thread; first < level.size; first += kMaximaPerThread * threads) {
    unsigned starts[2 * kMaximaPerThread];
#pragma unroll
    for (int i = 0; i < 2 * kMaximaPerThread; ++i) {
      starts[i] = static_cast<unsigned>(first + i / 2 * threads) * kSelectGroup + i % 2 * kQuadSize;
    }
    float4 quads[2 * kMaximaPerThread];
    values.load(quads, starts);
#pragma unroll
    for (int i = 0; i < kMaximaPerThread; ++i) {
      const int group = first + i * threads;
      const float maximum = fmaxf(highest(quads[2 * i]), highest(quads[2 * i + 1]));
      if (group < level.size) row.scratch[level.start + group] = maximum;
    }
  }
}

__global__ void __launch_bounds__(kMaximaThreads, kResidentMaximaBlocks)
    group_maxima(const __grid_constant__ SelectTop op, int row_floats) {
  ptx::admit_next_kernel();
  const SelectRow row(op, row_floats);
  ptx::await_earlier_kernels();
  if (row.bottom.is_top()) return;
  write_maxima(row, row.bottom, blockIdx.y * kMaximaThreads + threadIdx.x,
               gridDim.y * kMaximaThreads);
}

// `count` of a level's values: those of `groups`, or without any, the first.
__device__ Candidates load_candidates(const LevelValues& values, unsigned count,
                                      const int* groups) {
  Candidates candidates{static_cast<int>(ceil_div(count, kQuadSize * kSelectThreads))};
#pragma unroll
  for (int round = 0; round < kSelectRounds; ++round) {
    const unsigned at = candidates.quad(round) * kQuadSize;
    const bool exists = round < candidates.rounds && at < count;
    unsigned& first = candidates.first[round];
    first = exists ? at : values.size;
    if (exists && groups) first = groups[at / kSelectGroup] * kSelectGroup + at % kSelectGroup;
  }
  float4 quads[kSelectRounds];
  values.load(quads, candidates.first);
#pragma unroll
  for (int round = 0; round < kSelectRounds; ++round) {
    candidates.keys[round][0] = select_key(quads[round].x);
    candidates.keys[round][1] = select_key(quads[round].y);
    candidates.keys[round][2] = select_key(quads[round].z);
    candidates.keys[round][3] = select_key(quads[round].w);
  }
  return candidates;
}

// A bitonic sort of the block's first `count` keys, highest first. A thread has two neighbours.
__device__ void sort_keys(RankKey (&keys)[2], int count, RankKey* traded) {
  const int thread = static_cast<int>(threadIdx.x);
  const auto keep = [](RankKey& own, RankKey other, bool higher) {
    if ((other > own) == higher) own = other;
  };
  for (int threads = 1; threads < count; threads *= 2) {  // that end up with a sorted stretch
    const bool falls = (thread & threads) == 0;
    for (int distance = threads / 2; distance > 0; distance /= 2) {
      const bool higher = ((thread & distance) == 0) == falls;
      if (distance < kWarp) {
        for (RankKey& key : keys) keep(key, __shfl_xor_sync(kAllLanes, key, distance), higher);
        continue;
      }
      __syncthreads();
      for (int i = 0; i < 2; ++i) traded[i * kSelectThreads + thread] = keys[i];
      __syncthreads();
      for (int i = 0; i < 2; ++i)
        keep(keys[i], traded[i * kSelectThreads + (thread ^ distance)], higher);
    }
    const RankKey first = keys[0];
    if ((keys[1] > first) == falls) {
      keys[0] = keys[1];
      keys[1] = first;
    }
  }
}

__global__ void __launch_bounds__(kSelectThreads, 1)
    select_top(const __grid_constant__ SelectTop op, int row_floats) {
  static_assert(kMaxSelected == 2 * kSelectThreads);
  __shared__ __align__(8) int bins[kSelectBins];
  __shared__ int chosen[kMaxSelected];
  __shared__ RankKey ranked[kRankedRoom];
  const int thread = static_cast<int>(threadIdx.x);
  ptx::admit_next_kernel();
  const SelectRow row(op, row_floats);
  bins[2 * thread] = bins[2 * thread + 1] = 0;
  __syncthreads();
  ptx::await_earlier_kernels();

  int top = 0;
  for (SelectLevel level = row.bottom; !level.is_top(); level = level.above()) {
    if (top++ == 0) continue;  // group_maxima made the first
    write_maxima(row, level, thread, kSelectThreads);
    __syncthreads();
  }
  int32_t* const out = op.out + int64_t{op.k} * blockIdx.x;
  int taken = 0;
  Candidates::Cut cut{};
#pragma unroll 1
  for (int height = top; height >= 0; --height) {
    const SelectLevel level = row.level(height);
    const int count = height == top ? level.size : taken * kSelectGroup;
    const Candidates candidates =
        load_candidates({row, level}, count, height == top ? nullptr : chosen);
    // The best k scores are no worse than the maxima of the best k groups, so that cut can serve.
    const bool ranks = height == 0 && op.order == TopOrder::kByScore;
    const bool inherits = ranks && top > 0;
    if (!inherits) cut = candidates.cut_of(op.k, count, bins);
    if (ranks && write_ranked(candidates, cut.last, op.k, bins, ranked, out)) return;
    if (inherits) cut = candidates.cut_of(op.k, count, bins);
    taken = candidates.choose(cut, chosen);
  }

  if (op.order == TopOrder::kByIndex) {
    for (int i = thread; i < op.k; i += kSelectThreads) out[i] = i < taken ? chosen[i] : -1;
    return;
  }
  RankKey keys[2] = {};  // 0 is the lowest, and has the index -1
  for (int i = 0; i < 2; ++i) {
    const int place = 2 * thread + i;
    if (place < taken) keys[i] = rank_key(row.scores[chosen[place]], chosen[place]);
  }
  sort_keys(keys, taken, ranked);
  for (int i = 0; i < 2; ++i) {
    if (2 * thread + i < op.k) out[2 * thread + i] = id_of_key(keys[i]);
  }
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const SelectTop& op) {
  const SelectPlan plan =
      plan_select(op.scores.rows, op.scores.columns, op.scratch.bytes, queue.gpu);
  if (plan.rows == 0) return cudaErrorMemoryAllocation;
  for (int first = 0; first < op.scores.rows; first += plan.rows) {
    const int rows = std::min(plan.rows, op.scores.rows - first);
    SelectTop part = op;
    part.scores = op.scores.slice_rows({first, first + rows});
    part.out += int64_t{first} * op.k;
    if (part.last) part.last += first;
    if (plan.row_floats > 0) {
      const Grid grid{dim3(rows, plan.maxima_blocks), kMaximaThreads};
      if (const cudaError_t error = launch(queue, group_maxima, grid, part, plan.row_floats)) {
        return error;
      }
    }
    const Grid grid{dim3(rows), kSelectThreads};
    if (const cudaError_t error = launch(queue, select_top, grid, part, plan.row_floats)) {
      return error;
    }
  }
  return cudaSuccess;
}

}  // namespace lockstep
