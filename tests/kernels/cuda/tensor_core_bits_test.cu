// Hopper has two tensor-core instructions. The number format is defined on mma.sync; this shows
// that a kernel may use wgmma for the same product, as cuBLASLt does, without changing a bit.

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "base/dtype.h"
#include "kernels/cuda/ptx/mma.cuh"

namespace lockstep {
namespace {

// c[64, 64] += a[64, 128] * b[64, 128]^T
constexpr int kSide = 64;
constexpr int kDepth = 128;

enum Way { kMma, kWgmmaFromShared, kWgmmaFromRegisters, kWays };

struct Problem {
  uint16_t a[kSide][kDepth];
  uint16_t b[kSide][kDepth];
  float c[kWays][kSide][kSide];
  bool has_wgmma;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
using Accumulator = float[kSide / 8][4];

// wgmma's unswizzled layout: blocks of 8 rows by 8 values, neighbours along K side by side.
using Blocked = uint16_t[kSide / 8][kDepth / 8][8][8];

__device__ uint64_t describe(const Blocked& tile, int step) {
  constexpr uint64_t kAlongK = sizeof tile[0][0] / 16;
  constexpr uint64_t kAlongRows = sizeof tile[0] / 16;
  return ptx::shared_address(tile[0][2 * step]) / 16 % (1 << 14) | kAlongK << 16 | kAlongRows << 32;
}

#define WGMMA                                                                                    \
  "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11," \
  "%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31},"
#define FINISH "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
#define BLOCK(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define BLOCKS BLOCK(0), BLOCK(1), BLOCK(2), BLOCK(3), BLOCK(4), BLOCK(5), BLOCK(6), BLOCK(7)

template <Way kWay>
__device__ void multiply(Problem& problem, const Blocked& a, const Blocked& b) {
  const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  const int pair = threadIdx.x % 4 * 2;
  const auto word = [](const uint16_t& first) {
    return *reinterpret_cast<const uint32_t*>(&first);
  };
  const auto element = [&](int i) -> float& {
    return problem.c[kWay][row + i % 4 / 2 * 8][i / 4 * 8 + pair + i % 2];
  };
  Accumulator c;
#pragma unroll
  for (int i = 0; i < 32; ++i) c[i / 4][i % 4] = element(i);
  for (int step = 0; step < kDepth / 16; ++step) {
    const int k = step * 16 + pair;
    const uint32_t held[4] = {word(problem.a[row][k]), word(problem.a[row + 8][k]),
                              word(problem.a[row][k + 8]), word(problem.a[row + 8][k + 8])};
    if constexpr (kWay == kMma) {
#pragma unroll
      for (int block = 0; block < kSide / 8; ++block) {
        const uint16_t* const column = problem.b[block * 8 + threadIdx.x % 32 / 4];
        ptx::mma(c[block], held, word(column[k]), word(column[k + 8]));
      }
    } else if constexpr (kWay == kWgmmaFromShared) {
      asm volatile("wgmma.fence.sync.aligned;" WGMMA "%32, %33, 1, 1, 1, 0, 0;" FINISH
                   : BLOCKS
                   : "l"(describe(a, step)), "l"(describe(b, step))
                   : "memory");
    } else {
      asm volatile("wgmma.fence.sync.aligned;" WGMMA "{%32,%33,%34,%35}, %36, 1, 1, 1, 0;" FINISH
                   : BLOCKS
                   : "r"(held[0]), "r"(held[1]), "r"(held[2]), "r"(held[3]), "l"(describe(b, step))
                   : "memory");
    }
  }
#pragma unroll
  for (int i = 0; i < 32; ++i) element(i) = c[i / 4][i % 4];
}
#endif

__global__ void __launch_bounds__(128) multiply_each_way([[maybe_unused]] Problem* problem) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __shared__ __align__(128) Blocked a, b;
  for (int i = threadIdx.x; i < kSide * kDepth; i += blockDim.x) {
    const int row = i / kDepth, k = i % kDepth;
    a[row / 8][k / 8][row % 8][k % 8] = problem->a[row][k];
    b[row / 8][k / 8][row % 8][k % 8] = problem->b[row][k];
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  multiply<kMma>(*problem, a, b);
  multiply<kWgmmaFromShared>(*problem, a, b);
  multiply<kWgmmaFromRegisters>(*problem, a, b);
  if (threadIdx.x == 0) problem->has_wgmma = true;
#endif
}

// Even rounds are like Q * K^T. Odd ones are like P * V: weights from 1 down to underflow, some
// masked to zero, added to a running sum.
void fill(Problem& problem, int round) {
  std::mt19937 random(round);
  std::normal_distribution<float> normal;
  const bool softmax = round % 2 == 1;
  for (int row = 0; row < kSide; ++row) {
    for (int k = 0; k < kDepth; ++k) {
      const float weight = k > 2 * row ? 0 : std::exp2(-std::abs(normal(random)) * round);
      problem.a[row][k] = float_to_bf16(softmax ? weight : normal(random));
      problem.b[row][k] = float_to_bf16(normal(random) * std::exp2(2 * normal(random)));
    }
    for (int column = 0; column < kSide; ++column) {
      const float start = softmax ? normal(random) : 0;
      for (auto& way : problem.c) way[row][column] = start;
    }
  }
}

TEST(TensorCores, WgmmaGivesTheBitsOfMmaSync) {
  Problem* on_device = nullptr;
  if (cudaMalloc(&on_device, sizeof(Problem)) != cudaSuccess) GTEST_SKIP() << "needs a GPU";
  const std::unique_ptr<Problem, cudaError_t (*)(void*)> owner(on_device, cudaFree);
  const auto problem = std::make_unique<Problem>();
  for (int round = 0; round < 64; ++round) {
    fill(*problem, round);
    double expected = problem->c[kMma][5][7];
    for (int k = 0; k < kDepth; ++k) {
      expected += double{bf16_to_float(problem->a[5][k])} * bf16_to_float(problem->b[7][k]);
    }
    ASSERT_EQ(cudaMemcpy(on_device, problem.get(), sizeof(Problem), cudaMemcpyDefault),
              cudaSuccess);
    multiply_each_way<<<1, 128>>>(on_device);
    ASSERT_EQ(cudaMemcpy(problem.get(), on_device, sizeof(Problem), cudaMemcpyDefault),
              cudaSuccess);
    if (!problem->has_wgmma) GTEST_SKIP() << "needs sm_90a";
    ASSERT_NEAR(problem->c[kMma][5][7], expected, 1e-2);
    for (const Way way : {kWgmmaFromShared, kWgmmaFromRegisters}) {
      ASSERT_EQ(std::memcmp(problem->c[way], problem->c[kMma], sizeof problem->c[way]), 0)
          << "round " << round << ", way " << way;
    }
  }
}

}  // namespace
}  // namespace lockstep
