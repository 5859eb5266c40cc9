// The grouped kernel: experts' matmuls on Hopper's bf16 tensor cores, with the matrix kernel's
// bits. The weight is wgmma's first operand and a tile's rows are its second, so each task takes
// the narrowest instruction that holds them.
//
// A running wgmma leaves few turns to its scheduler's other instructions, so each of those costs
// time, in whichever warp it is.

#include "kernels/cuda/grouped_feed.cuh"
#include "kernels/cuda/grouped_store.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"

namespace lockstep {
namespace {

constexpr int kThreads = (kGroupedGroups + 1) * 128;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int kMultiplyingWarps = 4 * kGroupedGroups;

// Each width is a loop of its own, so only the commonest types have them all.
template <DType kType>
constexpr int kWidthStep = kType == DType::kQ8_0 || kType == DType::kBF16 ? 16 : 32;

template <DType kType>
__device__ auto reader_of(const GroupedJob& job, const GroupedShared& shared, int warp) {
  using Stage = GroupedStage<kType>;
  constexpr int kBox = Stage::kBoxPitch, kRun = Stage::kRunBytes;
  const WarpRows rows = job.gated ? WarpRows{warp / 4 * 2 * kBox + warp % 4 * kRun, kBox}
                                  : WarpRows{warp / 2 * kBox + warp % 2 * 2 * kRun, kRun};
  if constexpr (Stage::kBlocked) {
    return PackedReader<kType>(rows, ptx::shared_address(&shared) + Stage::kPointsAt);
  } else {
    return SlabReader<Stage::kSlabs>(rows, Stage::kLayerBytes);
  }
}

// Called after each pair of steps, it releases a stage as soon as the warp has all of it.
template <class Reader>
__device__ void release_weight(ClusterRing& ring, int step) {
  if constexpr (Reader::kOpensWhole) {
    if (step > 0) return;
    ptx::fence_bulk_copies();  // the warp's last loads may still be on their way
  } else if ((step + 2) % (Reader::kStageSlabs * kSlabSteps) != 0) {
    return;
  }
  ring.release_and_advance();
}

// One pair of steps is prepared while the tensor cores work on the pair before. Nothing is in
// flight from one unit to the next, or the assembler would serialise every wgmma.
template <class Reader, int kBlocks>
__device__ __forceinline__ void sum_units(const GroupedJob& job, GroupedRings& rings, Reader reader,
                                          float (&sums)[kBlocks][4]) {
  constexpr int kStageSteps = Reader::kStageSlabs * kSlabSteps;
  const uint64_t x = ptx::wgmma_descriptor(rings.x.data(0));
  uint32_t operands[2][2][4];
  reader.open(rings.weight.receive());
  reader.read(0, operands[0]);
  int left = job.units;
#pragma unroll 1
  do {
#pragma unroll
    for (int slab = 0; slab < kUnitSlabs; ++slab) {
      rings.x.receive(slab);
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        const int step = slab * kSlabSteps + 2 * pair, next = step + 2;
        const int pieces = (slab * GroupedShared::kSlabBytes + 64 * pair) / 16;
        ptx::pin(operands[pair]);
        ptx::wgmma_fence();
        ptx::wgmma_bf16(sums, operands[pair][0], ptx::wgmma_advanced(x, pieces),
                        step > 0 || left < job.units);
        ptx::wgmma_bf16(sums, operands[pair][1], ptx::wgmma_advanced(x, pieces + 2), true);
        ptx::wgmma_commit();
        release_weight<Reader>(rings.weight, step);
        if (step > 0) ptx::wgmma_wait<1>();
        if (slab > 0 && pair == 0) rings.x.release(slab - 1);
        if (next % kStageSteps == 0) {
          // After the last unit, what is read goes unused.
          if (next < kUnitSteps || left > 1) rings.weight.receive();
          reader.open(rings.weight.data());
        }
        reader.read(next % kStageSteps, operands[1 - pair]);
      }
    }
    ptx::pin(operands[0]);
    ptx::wgmma_wait<0>();
    rings.x.release(kUnitSlabs - 1);
    rings.x.next_unit();
  } while (--left > 0);
  ptx::pin(sums);
}

// Picks among the widths from kLeast to kMost steps. A call would put the sums in memory.
template <int kStep, int kLeast, int kMost, class Reader>
__device__ __forceinline__ void sum_task(const GroupedJob& job, GroupedRings& rings,
                                         const Reader& reader, int rows, GroupedSums& sums) {
  constexpr int kMiddle = (kLeast + kMost) / 2;
  if constexpr (kLeast == kMost) {
    sum_units(job, rings, reader, reinterpret_cast<float(&)[kMost * kStep / 8][4]>(sums));
  } else if (rows <= kMiddle * kStep) {
    sum_task<kStep, kLeast, kMiddle>(job, rings, reader, rows, sums);
  } else {
    sum_task<kStep, kMiddle + 1, kMost>(job, rings, reader, rows, sums);
  }
}

// For a warpgroup that has no outputs.
__device__ void skip_task(const GroupedJob& job, GroupedRings& rings, int stage_slabs) {
#pragma unroll 1
  for (int unit = 0; unit < job.units; ++unit, rings.x.next_unit()) {
#pragma unroll
    for (int slab = 0; slab < kUnitSlabs; ++slab) {
      if (slab % stage_slabs == 0) {
        rings.weight.receive();
        rings.weight.release_and_advance();
      }
      rings.x.receive(slab);
      rings.x.release(slab);
    }
  }
}

template <DType kType>
__device__ __forceinline__ void multiply_tasks(const GroupedJob& job, const GroupedShared& shared,
                                               GroupedRings& rings, int warp) {
  constexpr int kStep = kWidthStep<kType>;
  GroupedSums sums = {};  // each task's first wgmma overwrites its own
  for (TaskReader tasks(shared, rings.tasks); const int rows = tasks.receive(); tasks.release()) {
    const GroupedTask& task = tasks.task();
    const int group = warp / 4;
    const int output = __shfl_sync(kAllLanes, task.output, 0) + group * job.group_outputs;
    if (group >= job.groups || output >= job.out.columns) {
      skip_task(job, rings, GroupedStage<kType>::kSlabs);
      continue;
    }
    ptx::pin(sums);
    sum_task<kStep, 1, kLongestGroupedTile / kStep>(job, rings, reader_of<kType>(job, shared, warp),
                                                    rows, sums);
    job.gated ? store_task<true>(job, shared, task, rows, output, warp, sums)
              : store_task<false>(job, shared, task, rows, output, warp, sums);
  }
}
#endif

template <DType kType>
__global__ void __launch_bounds__(kThreads, 1)
    grouped_kernel([[maybe_unused]] const __grid_constant__ GroupedJob job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte grouped_shared[];
  auto& shared = *reinterpret_cast<GroupedShared*>(grouped_shared);
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  GroupedRings rings = grouped_rings(shared, GroupedStage<kType>::kBytes);
  if (threadIdx.x / 2 == kWarp) ptx::prefetch_map(&job.weight_maps[threadIdx.x % 2]);
  rings.tasks.initialize(kMultiplyingWarps + kGatheringWarps, kWarp);
  rings.weight.initialize(kMultiplyingWarps);
  rings.x.initialize(kMultiplyingWarps, job.gathers ? kGatheringWarps * kWarp : 1);
  if constexpr (point_table_bytes(kType) > 0) {
    SharedPoints::fill(ptx::shared_address(&shared) + GroupedStage<kType>::kPointsAt);
  }
  __syncthreads();

  if (warp >= kMultiplyingWarps) {
    ptx::lower_registers<32>();
    if (warp == kMultiplyingWarps) {
      lead_block<kType>(job, shared, rings);
    } else {
      feed_x(job, shared, rings, warp - kMultiplyingWarps - 1);
    }
  } else {
    ptx::raise_registers<160>();
    ptx::await_earlier_kernels();
    // Only now, so that ExpertsDown can read the order and fetch its weights without waiting.
    ptx::admit_next_kernel();
    multiply_tasks<kType>(job, shared, rings, warp);
  }
#endif
}

__global__ void zero_word(uint32_t* word) {
  begin_kernel();
  *word = 0;
}

struct GroupedKernel {
  void (*function)(GroupedJob) = nullptr;
  int shared_bytes = 0;
};

template <DType kType>
constexpr GroupedKernel kKernel{grouped_kernel<kType>,
                                GroupedStage<kType>::kPointsAt + point_table_bytes(kType)};

GroupedKernel kernel_for(DType weight) {
  LS_CHECK(weight == DType::kBF16 || is_blocked(weight));
  GroupedKernel kernel = kKernel<DType::kBF16>;
  with_blocked_type(weight, [&]<DType kType> { kernel = kKernel<kType>; });
  return kernel;
}

}  // namespace

cudaError_t configure_grouped_experts(const GpuFacts& gpu) {
  if (gpu.code != GpuCode::kSm90a) return cudaSuccess;
  const auto configure = [](DType weight) {
    const GroupedKernel kernel = kernel_for(weight);
    return cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                kernel.shared_bytes);
  };
  for (const DType weight : kBlockedTypes) {
    if (const cudaError_t error = configure(weight)) return error;
  }
  return configure(DType::kBF16);
}

cudaError_t enqueue(const Queue& queue, const GroupedJob& job, int blocks) {
  if (queue.gpu.code != GpuCode::kSm90a) return cudaErrorInvalidDeviceFunction;
  const GroupedKernel kernel = kernel_for(job.weight);
  return launch(queue, kernel.function, {dim3(blocks), kThreads, kernel.shared_bytes}, job);
}

cudaError_t enqueue_zero(const Queue& queue, uint32_t* word) {
  return launch(queue, zero_word, {dim3(1), 1}, word);
}

}  // namespace lockstep
