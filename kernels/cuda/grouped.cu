// The grouped kernel: experts' matmuls on Hopper's bf16 tensor cores, with the matrix kernel's
// bits. The weight is wgmma's first operand and a tile's rows are its second, so each task takes
// the narrowest instruction that holds them.

#include "kernels/cuda/grouped_feed.cuh"
#include "kernels/cuda/grouped_store.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"

namespace lockstep {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <DType kType>
__device__ auto reader_of(const GroupedJob& job, int warp) {
  constexpr int kRunBytes = weight_box_bytes(kType, kUnitRows);
  constexpr int kBoxPitch = grouped_box_pitch(kType);
  const WarpRows rows = job.gated
                            ? WarpRows{warp / 4 * 2 * kBoxPitch + warp % 4 * kRunBytes, kBoxPitch}
                            : WarpRows{warp / 2 * kBoxPitch + warp % 2 * 2 * kRunBytes, kRunBytes};
  if constexpr (is_blocked(kType)) {
    return PackedReader<kType>(rows);
  } else {
    return SlabReader<kGroupedBf16Slabs>(rows, kGroupedBoxes * kBoxPitch);
  }
}

// One step's operand is prepared while the tensor cores work on the step before.
template <DType kType, int kBlocks>
__device__ void sum_steps(const GroupedJob& job, GroupedRings& rings, int warp,
                          float (&sums)[kBlocks][4]) {
  constexpr int kBatch = 1;
  constexpr bool kBlocked = is_blocked(kType);
  auto reader = reader_of<kType>(job, warp);
  constexpr int kStageSteps = reader.kStageSlabs * kSlabSteps;
  uint32_t operands[2][kBatch][4];
  reader.open(rings.weight.receive());
  reader.read(0, operands[0]);
#pragma unroll 1
  for (int left = job.units; left > 0; --left) {
    if constexpr (is_blocked(kType)) {
      ptx::fence_bulk_copies();  // the warp's last loads may still be on their way
      rings.weight.release_and_advance();
    }
    int x_stage = 0;
#pragma unroll
    for (int slab = 0; slab < kUnitSlabs; ++slab)
#pragma unroll
      for (int in_slab = 0; in_slab < kSlabSteps; in_slab += kBatch) {
        const int step = slab * kSlabSteps + in_slab;
        if (in_slab == 0) {
          rings.x.receive();
          ptx::fence_bulk_copies();
        }
        const uint64_t tokens = ptx::wgmma_descriptor(rings.x.data());
        ptx::pin(operands[step / kBatch % 2]);
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          ptx::wgmma_bf16(sums, operands[step / kBatch % 2][i],
                          tokens + 2 * (step % kSlabSteps + i), true);
        }
        ptx::wgmma_commit();
        const int next = step + kBatch;
        if (!kBlocked && next % kStageSteps == 0) rings.weight.release_and_advance();
        if (step > 0) ptx::wgmma_wait<1>();
        if (step > 0 && in_slab == 0) rings.x.release(x_stage);
        if (next % kSlabSteps == 0) {
          x_stage = rings.x.stage();
          rings.x.advance();
        }
        if (next % kStageSteps == 0) {
          // After the last unit, what is read goes unused.
          if (next < kUnitSteps || left > 1) rings.weight.receive();
          reader.open(rings.weight.data());
        }
        reader.read(next % kStageSteps, operands[next / kBatch % 2]);
      }
    ptx::pin(operands[0]);
    ptx::wgmma_wait<0>();
    rings.x.release(x_stage);
  }
  ptx::pin(sums);
}

template <DType kType, int kWidth, int... kWider>
__device__ void sum_task(const GroupedJob& job, GroupedRings& rings, int warp, int rows,
                         GroupedSums& sums) {
  if constexpr (sizeof...(kWider) > 0) {
    if (rows > kWidth) return sum_task<kType, kWider...>(job, rings, warp, rows, sums);
  }
  sum_steps<kType>(job, rings, warp, reinterpret_cast<float(&)[kWidth / 8][4]>(sums));
}

// For a warpgroup whose outputs lie past the last.
template <DType kType>
__device__ void skip_task(const GroupedJob& job, GroupedRings& rings) {
  constexpr int kStageSlabs = is_blocked(kType) ? kUnitSlabs : kGroupedBf16Slabs;
#pragma unroll 1
  for (int slab = 0; slab < job.units * kUnitSlabs; ++slab) {
    if (slab % kStageSlabs == 0) {
      rings.weight.receive();
      rings.weight.release_and_advance();
    }
    rings.x.receive();
    rings.x.release_and_advance();
  }
}

template <DType kType>
__device__ void multiply_tasks(const GroupedJob& job, const GroupedShared& shared,
                               GroupedRings& rings, int warp) {
  for_each_task(shared, rings.tasks, [&](const GroupedTask& task, int rows) {
    const int output = __shfl_sync(kAllLanes, task.output, 0) + warp / 4 * job.group_outputs;
    if (output >= job.out.columns) return skip_task<kType>(job, rings);
    GroupedSums sums = {};
    ptx::pin(sums);
    sum_task<kType, 32, 64, 96, 128, 160, 192>(job, rings, warp, rows, sums);
    job.gated ? store_task<true>(job, shared, task, rows, warp, sums)
              : store_task<false>(job, shared, task, rows, warp, sums);
  });
}
#endif

template <DType kType>
__global__ void __launch_bounds__(kGroupedThreads, 1)
    grouped_kernel([[maybe_unused]] const __grid_constant__ GroupedJob job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte grouped_shared[];
  constexpr int kMultiplyingWarps = 4 * kGroupedGroups;
  auto& shared = *reinterpret_cast<GroupedShared*>(grouped_shared);
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  GroupedRings rings = grouped_rings<kType>(job, shared);
  if (threadIdx.x / 2 == kWarp) ptx::prefetch_map(&job.weight_maps[threadIdx.x % 2]);
  rings.tasks.initialize(kMultiplyingWarps + kGatheringThreads / kWarp, kWarp);
  rings.x.initialize(kMultiplyingWarps, kGatheringThreads);
  rings.weight.initialize(kMultiplyingWarps);
  __syncthreads();

  if (warp >= kMultiplyingWarps) {
    ptx::lower_registers<32>();
    if (warp == kMultiplyingWarps) {
      lead_block<kType>(job, shared, rings);
    } else {
      gather_x(job, shared, rings, threadIdx.x - (kMultiplyingWarps + 1) * kWarp);
    }
  } else {
    ptx::raise_registers<160>();
    ptx::await_earlier_kernels();
    ptx::admit_next_kernel();  // only now, so that ExpertsDown may read the order at once
    multiply_tasks<kType>(job, shared, rings, warp);
  }
#endif
}

__global__ void zero_word(uint32_t* word) {
  begin_kernel();
  *word = 0;
}

using GroupedKernel = void (*)(GroupedJob);

// Null for a type that no weight has on a GPU.
GroupedKernel kernel_for(DType weight) {
  GroupedKernel kernel = weight == DType::kBF16 ? grouped_kernel<DType::kBF16> : nullptr;
  with_blocked_type(weight, [&]<DType kType> { kernel = grouped_kernel<kType>; });
  return kernel;
}

}  // namespace

cudaError_t configure_grouped_experts(const GpuFacts& gpu) {
  if (gpu.code != GpuCode::kSm90a) return cudaSuccess;
  const auto configure = [&](DType weight) {
    return cudaFuncSetAttribute(kernel_for(weight), cudaFuncAttributeMaxDynamicSharedMemorySize,
                                gpu.block_shared_bytes);
  };
  for (const DType weight : kBlockedTypes) {
    if (const cudaError_t error = configure(weight); error != cudaSuccess) return error;
  }
  return configure(DType::kBF16);
}

cudaError_t enqueue(const Queue& queue, const GroupedJob& job, int blocks) {
  const GroupedKernel kernel = kernel_for(job.weight);
  if (!kernel || queue.gpu.code != GpuCode::kSm90a) return cudaErrorInvalidDeviceFunction;
  return launch(queue, kernel, {dim3(blocks), kGroupedThreads, job.shared_bytes()}, job);
}

cudaError_t enqueue_zero(const Queue& queue, uint32_t* word) {
  return launch(queue, zero_word, {dim3(1), 1}, word);
}

}  // namespace lockstep
