// The matrix kernel on FP8 tensor cores. They keep few bits of a sum, so each block of 128 inputs
// is summed from zero, and then scaled and added in float32.

#include "kernels/cuda/matrix_kernel.cuh"

namespace lockstep {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int kBlockInputs = format_of(DType::kFP8).values;
constexpr int kBlockBytes = kUnitRows * kBlockInputs;  // of a run of 8 rows

// A stage of the weight is [run][block][64 inputs][row][line], and then [run][line of scales].
template <int kTokens>
struct Stage {
  static constexpr int kBlocks = matrix_weight_depth(kTokens, DType::kFP8) / kBlockInputs;
  static constexpr int kRunBytes = kBlocks * kBlockBytes;
};

template <int kColumnBlocks>
__device__ void start_block(float (&partial)[kColumnBlocks][4], uint64_t weight, uint64_t tokens) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int offset = i / 2 * kUnitRows * kFp8LineBytes + i % 2 * 32;
    ptx::wgmma_e4m3(partial, weight + offset / 16, tokens + 2 * i, i > 0);
  }
}

template <int kColumnBlocks>
__device__ void promote(float (*sums)[4], float (&partial)[kColumnBlocks][4], float2 scales) {
  ptx::pin(partial);
#pragma unroll
  for (int i = 0; i < kColumnBlocks * 4; ++i) {
    float& sum = sums[i / 4][i % 4];
    sum = fmaf(partial[i / 4][i % 4], i % 4 < 2 ? scales.x : scales.y, sum);
  }
}

// While one warpgroup promotes its partial sums, the tensor cores work for another.
template <int kColumnBlocks>
__device__ void sum_blocks(const MatrixJob& job, MatrixRings& rings, int warp,
                           float (&sums)[kColumnBlocks][4]) {
  constexpr int kTokens = kColumnBlocks * 8;
  constexpr int kBlocks = Stage<kTokens>::kBlocks, kRunBytes = Stage<kTokens>::kRunBytes;
  constexpr int kParts = kTokens > 192 ? 2 : 1;  // no room for partial sums of all the tokens
  const int codes_at = warp / 4 * 8 * kRunBytes;
  const int scales_at = job.tiling.rows / kUnitRows * kRunBytes + warp * 2 * kFp8LineBytes +
                        threadIdx.x % kWarp / 4 * 8;
  float partial[kBlocks][kColumnBlocks / kParts][4];
  float2 scales[kBlocks], next_scales[kBlocks];
  // Runs while the tensor cores work on the stage before. Past the last, its scales go unused.
  const auto open = [&](int first) {
    if (first < 2 * job.units) {
      rings.weight.receive();
      rings.x.receive();
    }
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) {
      const uint32_t at = rings.weight.data() + scales_at + (first + i) % 2 * 4;
      next_scales[i] = {ptx::load_float(at), ptx::load_float(at + kFp8LineBytes)};
    }
  };
  open(0);
#pragma unroll 2
  for (int first = 0; first < 2 * job.units; first += kBlocks) {
    const uint64_t codes = ptx::wgmma_narrow_descriptor(rings.weight.data() + codes_at, kRunBytes);
    const uint64_t tokens = ptx::wgmma_descriptor(rings.x.data());
    const int weight_stage = rings.weight.stage(), x_stage = rings.x.stage();
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) scales[i] = next_scales[i];
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < kBlocks; ++i) {
        const int token = i * kTokens + part * kTokens / kParts;
        start_block(partial[i], codes + i * kBlockBytes / 16,
                    tokens + token * kMatrixSlabBytes / 16);
      }
      ptx::wgmma_commit();
      if (part == kParts - 1) {
        rings.weight.advance();
        rings.x.advance();
        open(first + kBlocks);
      }
      ptx::wgmma_wait<0>();
      if (part == kParts - 1) {
        rings.weight.release(weight_stage);
        rings.x.release(x_stage);
      }
#pragma unroll
      for (int i = 0; i < kBlocks; ++i) {
        promote(sums + part * kColumnBlocks / kParts, partial[i], scales[i]);
      }
      ptx::pin(sums);
    }
  }
}
#endif

struct Fp8Product {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  static constexpr DType kType = DType::kFP8;

  template <int kTokens>
  __device__ static void copy_weight(const MatrixJob& job, MatrixRings& rings) {
    constexpr int kRunBytes = Stage<kTokens>::kRunBytes;
    ClusterRing& ring = rings.weight;
    const int runs = job.tiling.rows / kUnitRows;
    const int share = ring.sharers().own * runs / 2;
    const uint16_t ranks = ring.sharers().ranks();
    const uint64_t policy = ptx::cache_policy(job.token_tiles == 1);
    for_each_tile(job, rings, [&](TileCorner corner) {
      const int run = (corner.output + ring.sharers().own * job.tile_outputs / 2) / kUnitRows;
      for (int block = 0; block < 2 * job.units; block += Stage<kTokens>::kBlocks) {
        const uint32_t barrier = ring.open(job.memory.weight_stage);
        const int unit = block / 2 * kFp8UnitWords;
        ptx::broadcast_box(ring.data() + share * kRunBytes, &job.weight_map,
                           {unit + block % 2 * kBlockBytes / kFp8WordBytes, 0, run, 0}, barrier,
                           ranks, policy);
        ptx::broadcast_box(ring.data() + runs * kRunBytes + share * kFp8LineBytes, &job.scale_map,
                           {unit + 2 * kBlockBytes / kFp8WordBytes, 0, run, 0}, barrier, ranks,
                           policy);
        ring.advance();
      }
    });
    ring.drain();
  }

  template <int kColumnBlocks>
  __device__ static void multiply(const MatrixJob& job, MatrixRings& rings, TileCorner corner,
                                  int warp, float (&sums)[kColumnBlocks][4]) {
    const int lane = threadIdx.x % kWarp;
    const float* const scales = job.token_scales + corner.token +
                                token_scales_offset(job.out.rows, job.group_of(corner.output));
    if (lane < kColumnBlocks) ptx::prefetch_line(scales + lane * 8);
    sum_blocks(job, rings, warp, sums);
#pragma unroll
    for (int i = 0; i < kColumnBlocks; ++i) {
      const float2 pair = reinterpret_cast<const float2*>(scales)[i * 4 + lane % 4];
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i][j] *= j % 2 ? pair.y : pair.x;
    }
  }
#endif
};

template <int kTokens, int kGroups>
constexpr MatrixKernel kFp8 = matrix_instantiation<Fp8Product, kTokens, kGroups>();

}  // namespace

std::span<const MatrixKernel> fp8_matrix_kernels() {
  static const MatrixKernel kernels[] = {kFp8<16, 2>,  kFp8<32, 2>,  kFp8<64, 2>,
                                         kFp8<96, 2>,  kFp8<128, 2>, kFp8<128, 3>,
                                         kFp8<160, 2>, kFp8<192, 2>, kFp8<256, 2>};
  return kernels;
}

}  // namespace lockstep
