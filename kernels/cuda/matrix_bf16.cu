// The matrix kernel on bf16 tensor cores, for bf16 weights and GGUF's. Each sum walks the inputs in
// order, 16 at a time, and so has the bits of every other kernel's.

#include "kernels/cuda/matrix_kernel.cuh"
#include "kernels/cuda/matrix_readers.cuh"

namespace lockstep {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// One thread's whole work. A stage is [half][unit], or for bf16 [half][slab][row][128 bytes].
template <int kTokens>
__device__ void copy_halves(const MatrixJob& job, MatrixRings& rings) {
  ClusterRing& ring = rings.weight;
  const bool blocked = is_blocked(job.weight);
  const int boxes = blocked ? 1 : matrix_weight_depth(kTokens, DType::kBF16) / kSlabInputs;
  const int row_boxes = blocked ? job.units : job.units * (kUnitColumns / kSlabInputs);
  const uint16_t ranks = ring.sharers().ranks();
  const uint64_t policy = ptx::cache_policy(job.token_tiles == 1);
  for_each_tile(job, rings, [&](TileCorner corner) {
    for (int first = 0; first < row_boxes; first += boxes, ring.advance()) {
      const uint32_t barrier = ring.open(2 * boxes * job.box_bytes);
      for (int half = ring.sharers().own; half < 2; half += ring.sharers().count) {
        const int row = corner.output + half * job.second_half;
        for (int box = 0; box < boxes; ++box) {
          const int4 at = blocked ? int4{0, first * job.unit_pieces, row / kUnitRows, 0}
                                  : int4{(first + box) * kSlabInputs, row, 0, 0};
          ptx::broadcast_box(
              ring.data() + half * (job.memory.weight_stage / 2) + box * job.box_bytes,
              &job.weight_map, at, barrier, ranks, policy);
        }
      }
    }
  });
  ring.drain();
}

__device__ WarpRows warp_rows(const MatrixJob& job, int warp, int run_bytes) {
  if (job.gated) return {warp * run_bytes, job.memory.weight_stage / 2};
  const int in_half = job.tiling.rows / 32;
  return {warp < in_half ? 2 * warp * run_bytes
                         : job.memory.weight_stage / 2 + 2 * (warp - in_half) * run_bytes,
          run_bytes};
}

template <DType kType>
__device__ PackedReader<kType> packed_reader(const MatrixJob& job, int warp) {
  return PackedReader<kType>(warp_rows(job, warp, PackedUnit<kType>::kBytes));
}

template <int kTokens>
__device__ auto bf16_reader(const MatrixJob& job, int warp) {
  return SlabReader<matrix_weight_depth(kTokens, DType::kBF16) / kSlabInputs>(
      warp_rows(job, warp, kUnitRows * kMatrixSlabBytes), job.box_bytes);
}

// One slab's operands are prepared while the tensor cores work on the slab before. Nothing is in
// flight from one unit to the next: the assembler would keep those operands, for every type at
// once, throughout the kernel.
template <class Reader, int kBlocks>
__device__ void sum_slabs(const MatrixJob& job, MatrixRings& rings, Reader reader,
                          float (&sums)[kBlocks][4]) {
  constexpr int kXSlabs = matrix_x_slabs(kBlocks * 8, DType::kBF16);
  uint32_t operands[2][kSlabSteps][4];
  reader.open(rings.weight.receive());
  reader.read(0, operands[0]);
#pragma unroll 1
  for (int left = job.units; left > 0; --left) {
    int x_stage = 0;
#pragma unroll
    for (int slab = 0; slab < kUnitSlabs; ++slab) {
      const uint32_t x = slab % kXSlabs == 0 ? rings.x.receive() : rings.x.data();
      const uint64_t tokens =
          ptx::wgmma_descriptor(x + slab % kXSlabs * kBlocks * 8 * kMatrixSlabBytes);
      ptx::pin(operands[slab % 2]);
      ptx::wgmma_fence();
#pragma unroll
      for (int step = 0; step < kSlabSteps; ++step) {
        ptx::wgmma_bf16(sums, operands[slab % 2][step], tokens + 2 * step, true);
      }
      ptx::wgmma_commit();
      const int next = slab + 1;
      if (next % Reader::kStageSlabs == 0) rings.weight.release_and_advance();
      if (slab > 0) ptx::wgmma_wait<1>();
      if (slab > 0 && slab % kXSlabs == 0) rings.x.release(x_stage);
      x_stage = rings.x.stage();
      if (next % kXSlabs == 0) rings.x.advance();
      if (next % Reader::kStageSlabs == 0) {
        // After the last unit, what is read goes unused.
        if (next < kUnitSlabs || left > 1) rings.weight.receive();
        reader.open(rings.weight.data());
      }
      reader.read(next % Reader::kStageSlabs * kSlabSteps, operands[next % 2]);
    }
    ptx::pin(operands[0]);
    ptx::wgmma_wait<0>();
    rings.x.release(x_stage);
  }
  ptx::pin(sums);
}
#endif

struct Bf16Product {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  static constexpr DType kType = DType::kBF16;

  template <int kTokens>
  __device__ static void copy_weight(const MatrixJob& job, MatrixRings& rings) {
    copy_halves<kTokens>(job, rings);
  }

  template <int kBlocks>
  __device__ static void multiply(const MatrixJob& job, MatrixRings& rings, TileCorner, int warp,
                                  float (&sums)[kBlocks][4]) {
    using enum DType;
    ptx::pin(sums);
    // clang-format off
    switch (job.weight) {
      case kQ8_0: return sum_slabs(job, rings, packed_reader<kQ8_0>(job, warp), sums);
      case kQ4_0: return sum_slabs(job, rings, packed_reader<kQ4_0>(job, warp), sums);
      case kQ5_0: return sum_slabs(job, rings, packed_reader<kQ5_0>(job, warp), sums);
      case kQ5_1: return sum_slabs(job, rings, packed_reader<kQ5_1>(job, warp), sums);
      case kQ4_K: return sum_slabs(job, rings, packed_reader<kQ4_K>(job, warp), sums);
      case kQ5_K: return sum_slabs(job, rings, packed_reader<kQ5_K>(job, warp), sums);
      case kQ6_K: return sum_slabs(job, rings, packed_reader<kQ6_K>(job, warp), sums);
      default:    return sum_slabs(job, rings, bf16_reader<kBlocks * 8>(job, warp), sums);
    }
    // clang-format on
  }
#endif
};

template <int kTokens, int kGroups>
constexpr MatrixKernel kBf16 = matrix_instantiation<Bf16Product, kTokens, kGroups>();

}  // namespace

std::span<const MatrixKernel> bf16_matrix_kernels() {
  static const MatrixKernel kernels[] = {kBf16<32, 2>, kBf16<64, 2>, kBf16<128, 2>, kBf16<192, 2>,
                                         kBf16<256, 2>};
  return kernels;
}

}  // namespace lockstep
