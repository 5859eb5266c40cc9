// The matrix kernel on FP8 tensor cores, and the kernel that quantises its tokens.
//
// The order of the inputs within a block of 128 is free as long as both operands agree, so x takes
// the order in which the packed weight's words are wgmma's operands as they are.

#include <cuda_fp8.h>

#include <cfloat>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matrix_kernel.cuh"
#include "kernels/cuda/ptx/shared_load.cuh"

namespace lockstep {
namespace {

constexpr int kStepColumns = kUnitColumns / kUnitSteps;

// Of each four steps, one wgmma takes the first and the third, and the next takes the others. The
// function is its own inverse.
constexpr int place_of_step(int step) { return (step & ~3) | (step & 1) << 1 | (step >> 1 & 1); }

struct StepValues {
  Octet halves[2];

  __device__ StepValues(const bf16* row, int columns, int step) {
    for (int half = 0; half < 2; ++half) {
      const int first = step * kStepColumns + half * Octet::kSize;
      halves[half] = load_octet(row + first, columns - first);
    }
  }

  __device__ float largest() const {
    float most = 0;
#pragma unroll
    for (int i = 0; i < kStepColumns; ++i) most = fmaxf(most, fabsf(halves[i / 8].values[i % 8]));
    return most;
  }

  // e4m3(value / scale), in the order of column_of_byte().
  __device__ uint4 codes(float scale, float inverse) const {
    const auto quotient = [&](float value) {
      const float estimate = value * inverse;
      return fmaf(fmaf(-estimate, scale, value), inverse, estimate);
    };
    const auto pair = [&](int half, int t) -> uint32_t {
      const float* const values = halves[half].values + 2 * t;
      return __nv_cvt_float2_to_fp8x2({quotient(values[0]), quotient(values[1])}, __NV_SATFINITE,
                                      __NV_E4M3);
    };
    const auto word = [&](int t) { return pair(0, t) | pair(1, t) << 16; };
    return {word(0), word(1), word(2), word(3)};
  }
};

// A block takes a token. Each thread keeps its first step in registers, and reads any others twice.
__global__ void __launch_bounds__(1024)
    quantize_tokens(ConstTensor x, Tensor codes, float* scales) {
  begin_kernel();
  const int token = blockIdx.x, steps = codes.columns / kStepColumns;
  const bf16* const row = x.row<bf16>(token);
  const StepValues kept(row, x.columns, threadIdx.x);
  float largest = kept.largest();
  for (int step = threadIdx.x + blockDim.x; step < steps; step += blockDim.x) {
    largest = fmaxf(largest, StepValues(row, x.columns, step).largest());
  }
  const float scale = fmaxf(reduce_block(largest, Max{}) / kLargestE4M3, FLT_MIN);
  const float inverse = 1 / scale;

  auto* const out = reinterpret_cast<uint4*>(codes.row<std::byte>(token));
  if (threadIdx.x < steps) out[place_of_step(threadIdx.x)] = kept.codes(scale, inverse);
  for (int step = threadIdx.x + blockDim.x; step < steps; step += blockDim.x) {
    out[place_of_step(step)] = StepValues(row, x.columns, step).codes(scale, inverse);
  }
  if (threadIdx.x == 0) scales[token] = scale;
  if (token == 0) {
    for (int i = threadIdx.x; i < kMatrixMaxTokens; i += blockDim.x) scales[x.rows + i] = 0;
  }
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// A warp's 16 rows of one block of 128 inputs.
struct Fp8Operand {
  uint32_t words[4][4];
  float scales[2];

  __device__ void load(uint32_t stage, WarpRows rows, int block) {
    constexpr PackedLayout kLayout(DType::kFP8);
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int run = 0; run < 2; ++run) {
      const uint32_t unit = stage + rows.first + run * rows.to_second;
      scales[run] = ptx::load_float(unit + kLayout.header_offset(lane / 4, 0) + 4 * block);
    }
#pragma unroll
    for (int first = 0; first < 8; first += 4) {
#pragma unroll
      for (int run = 0; run < 2; ++run) {
        const uint32_t unit = stage + rows.first + run * rows.to_second;
        uint32_t steps[4];
        ptx::load_shared<16>(steps, unit + kLayout.low.offset(lane, 8 * block + first));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int place = place_of_step(first + i);
          words[place / 2][place % 2 * 2 + run] = steps[i];
        }
      }
    }
  }

  // Starts summing the block from zero.
  template <int kBlocks>
  __device__ void multiply(float (&partial)[kBlocks][4], uint32_t slab) const {
    const uint64_t tokens = ptx::wgmma_descriptor(slab);
#pragma unroll
    for (int i = 0; i < 4; ++i) ptx::wgmma_e4m3(partial, words[i], tokens + 2 * i, i > 0);
  }
};

template <int kBlocks>
__device__ void promote(float (*sums)[4], const float (&partial)[kBlocks][4], float2 scales) {
#pragma unroll
  for (int i = 0; i < kBlocks * 4; ++i) {
    float& sum = sums[i / 4][i % 4];
    sum = fmaf(partial[i / 4][i % 4], i % 4 < 2 ? scales.x : scales.y, sum);
  }
}
#endif

struct Fp8Product {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  static constexpr DType kType = DType::kFP8;
  static constexpr int kSlabColumns = kMatrixSlabBytes;

  template <int kBlocks>
  __device__ static void multiply(const MatrixJob& job, MatrixRings& rings, TileCorner corner,
                                  int warp, float (&sums)[kBlocks][4]) {
    const int lane = threadIdx.x % kWarp;
    const float* const scales = job.token_scales + min(corner.token, job.out.rows & ~1);
    if (lane * 8 < kBlocks * 8) ptx::prefetch_line(scales + lane * 8);
    sum_blocks(job, rings, warp_rows(job, warp, PackedLayout(kType).unit_bytes()), sums);
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) {
      const float2 pair = reinterpret_cast<const float2*>(scales)[i * 4 + lane % 4];
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i][j] *= j % 2 ? pair.y : pair.x;
    }
  }

  // While one warpgroup promotes its partial sums, the tensor cores work for another.
  template <int kBlocks>
  __device__ static void sum_blocks(const MatrixJob& job, MatrixRings& rings, WarpRows rows,
                                    float (&sums)[kBlocks][4]) {
    constexpr int kSlabs = matrix_x_slabs(kBlocks * 8, kType);
    constexpr int kParts = matrix_parts(kBlocks * 8);
    constexpr int kPartBlocks = kBlocks / kParts;
    Fp8Operand operands[kSlabs];
    float partial[kSlabs][kPartBlocks][4];
    const auto load = [&](int first_block) {
      const uint32_t stage = rings.weight.data();
#pragma unroll
      for (int i = 0; i < kSlabs; ++i) operands[i].load(stage, rows, first_block + i);
    };
    rings.weight.receive();
    load(0);
#pragma unroll 1
    for (int left = job.units; left > 0; --left) {
#pragma unroll
      for (int block = 0; block < 2; block += kSlabs) {
        const bool ends_unit = block + kSlabs == 2;
        const uint32_t x = rings.x.receive();
        float2 scales[kSlabs];
#pragma unroll
        for (int i = 0; i < kSlabs; ++i) {
          scales[i] = {operands[i].scales[0], operands[i].scales[1]};
          ptx::pin(operands[i].words);
        }
#pragma unroll
        for (int part = 0; part < kParts; ++part) {
          ptx::wgmma_fence();
#pragma unroll
          for (int i = 0; i < kSlabs; ++i) {
            operands[i].multiply(partial[i],
                                 x + (i * kBlocks + part * kPartBlocks) * 8 * kMatrixSlabBytes);
          }
          ptx::wgmma_commit();
          if (ends_unit && part == 0) rings.weight.release_and_advance();
          ptx::wgmma_wait<0>();
#pragma unroll
          for (auto& sum : partial) ptx::pin(sum);
          if (part == kParts - 1) {
            rings.x.release_and_advance();
            if (ends_unit && left > 1) rings.weight.receive();
            load(ends_unit ? 0 : 1);  // unused after the last unit, but a branch would stall
          }
#pragma unroll
          for (int i = 0; i < kSlabs; ++i)
            promote(sums + part * kPartBlocks, partial[i], scales[i]);
          ptx::pin(sums);
        }
      }
    }
  }
#endif
};

template <int kTokens, int kGroups>
constexpr MatrixKernel kFp8 = matrix_instantiation<Fp8Product, kTokens, kGroups>();

}  // namespace

std::span<const MatrixKernel> fp8_matrix_kernels() {
  static const MatrixKernel kernels[] = {kFp8<16, 2>,  kFp8<32, 2>,  kFp8<64, 2>,
                                         kFp8<128, 2>, kFp8<128, 3>, kFp8<256, 2>};
  return kernels;
}

cudaError_t enqueue_quantize_tokens(const Queue& queue, ConstTensor x, Tensor codes,
                                    float* scales) {
  const int threads = std::min(round_up(codes.columns / kStepColumns, kWarp), 1024);
  return launch(queue, quantize_tokens, {dim3(x.rows), threads}, x, codes, scales);
}

}  // namespace lockstep
