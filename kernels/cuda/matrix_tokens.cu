// Quantises the tokens for the matrix kernel's FP8 product.
//
// The order of the inputs within a block is free as long as both operands agree, so each 64 take
// the order in which a packed weight holds them.

#include <cuda_fp8.h>

#include <algorithm>
#include <cfloat>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matrix_job.h"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/values.cuh"

namespace lockstep {
namespace {

constexpr int kStepColumns = kUnitColumns / kUnitSteps;
static_assert(quantized_row_bytes(1) % (kWarp * kStepColumns) == 0);

// A token's values for one step. Those past the row's end are zeros.
class StepValues {
 public:
  __device__ void load(const bf16* row, int columns, int step) {
    const int first = step * kStepColumns;
    if (is_whole_vector(row, columns - first - Octet::kSize)) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        reinterpret_cast<uint4*>(pairs_)[half] = reinterpret_cast<const uint4*>(row + first)[half];
      }
      return;
    }
    const auto bits = [&](int column) -> uint32_t {
      return column < columns ? __bfloat16_as_ushort(row[column]) : 0;
    };
#pragma unroll
    for (int i = 0; i < kPairs; ++i)
      pairs_[i] = bits(first + 2 * i) | bits(first + 2 * i + 1) << 16;
  }

  __device__ float largest() const {
    const auto* const pairs = reinterpret_cast<const __nv_bfloat162*>(pairs_);
    __nv_bfloat162 most = __habs2(pairs[0]);
#pragma unroll
    for (int i = 1; i < kPairs; ++i) most = __hmax2(most, __habs2(pairs[i]));
    return fmaxf(__low2float(most), __high2float(most));
  }

  // e4m3(value / scale), in the order of column_of_byte().
  __device__ uint4 codes(float scale, float inverse) const {
    const auto quotient = [&](float value) {
      const float estimate = value * inverse;
      return fmaf(fmaf(-estimate, scale, value), inverse, estimate);
    };
    const auto two_codes = [&](int i) -> uint32_t {
      const float2 values = unpack(pairs_[i]);
      return __nv_cvt_float2_to_fp8x2({quotient(values.x), quotient(values.y)}, __NV_SATFINITE,
                                      __NV_E4M3);
    };
    const auto word = [&](int t) { return two_codes(t) | two_codes(t + 4) << 16; };
    return {word(0), word(1), word(2), word(3)};
  }

 private:
  static constexpr int kPairs = kStepColumns / 2;
  alignas(16) uint32_t pairs_[kPairs];
};

// Word t of lane i becomes word i of lane t, in each four lanes of a whole warp.
__device__ uint4 transpose_in_fours(uint4 words) {
  const auto exchange = [](uint32_t& low, uint32_t& high, int distance) {
    const bool upper = threadIdx.x & distance;
    const uint32_t received = __shfl_xor_sync(kAllLanes, upper ? low : high, distance);
    low = upper ? received : low;
    high = upper ? high : received;
  };
  exchange(words.x, words.y, 1);
  exchange(words.z, words.w, 1);
  exchange(words.x, words.z, 2);
  exchange(words.y, words.w, 2);
  return words;
}

constexpr int kKeptSteps = 4;
constexpr int kMostThreads = 1024;

// A block takes a token of a group. `x` and `codes` are the first group's. Each thread keeps its
// first steps in registers, and reads any others twice.
__global__ void __launch_bounds__(kMostThreads)
    quantize_tokens(ConstTensor x, Tensor codes, float* scales) {
  begin_kernel();
  const int token = blockIdx.x, steps = codes.columns / kStepColumns;
  const bf16* const row = x.row<bf16>(token) + blockIdx.y * x.columns;
  StepValues kept[kKeptSteps];
  const auto for_each_kept = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kKeptSteps; ++i) {
      if (const int step = threadIdx.x + i * blockDim.x; step < steps) visit(kept[i], step);
    }
  };
  const auto for_each_step = [&](auto visit) {
    for_each_kept(visit);
    for (int step = threadIdx.x + kKeptSteps * blockDim.x; step < steps; step += blockDim.x) {
      StepValues values;
      values.load(row, x.columns, step);
      visit(values, step);
    }
  };

  for_each_kept([&](StepValues& values, int step) { values.load(row, x.columns, step); });
  float largest = 0;
  for_each_step([&](const StepValues& values, int) { largest = fmaxf(largest, values.largest()); });
  const float scale = fmaxf(reduce_block(largest, Max{}) / kLargestE4M3, FLT_MIN);
  const float inverse = 1 / scale;
  auto* const out = reinterpret_cast<uint4*>(codes.row<std::byte>(token)) + blockIdx.y * steps;
  for_each_step([&](const StepValues& values, int step) {
    out[step] = transpose_in_fours(values.codes(scale, inverse));
  });
  scales += token_scales_offset(x.rows, blockIdx.y);
  if (threadIdx.x == 0) scales[token] = scale;
  if (token == 0 && blockIdx.y + 1 == gridDim.y) {
    for (int i = threadIdx.x; i < kMatrixMaxTokens; i += blockDim.x) scales[x.rows + i] = 0;
  }
}

}  // namespace

cudaError_t enqueue_quantize_tokens(const Queue& queue, ConstTensor x, int groups, Tensor codes,
                                    float* scales) {
  x.columns /= groups;
  codes.columns /= groups;
  // The more tokens there are, the smaller the blocks, so that all of them are in flight at once.
  const int steps = codes.columns / kStepColumns;
  const int share =
      std::min(queue.gpu.multiprocessors * kMostThreads / x.rows / groups, kMostThreads / 2);
  const int wanted = std::clamp(share / kWarp * kWarp, ceil_div(steps, kKeptSteps), steps);
  const int threads = std::min(round_up(wanted, kWarp), kMostThreads);
  return launch(queue, quantize_tokens, {dim3(x.rows, groups), threads}, x, codes, scales);
}

}  // namespace lockstep
