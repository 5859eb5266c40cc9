#pragma once

// The grouped kernel's shared memory, and the rings in it.

#include "kernels/cuda/cluster_ring.cuh"
#include "kernels/cuda/grouped_job.h"
#include "kernels/cuda/matrix_readers.cuh"

namespace lockstep {

inline constexpr int kGroupedStoreRows = 32;  // that pass through a warpgroup's buffer together

// One ExpertTile by the outputs of a block's warpgroups: what a block does at a time.
struct GroupedTask {
  int rows;  // zero: there are no more tasks
  int first_row;
  int output;
  // Both repeat the last row's past the tile.
  uint32_t targets[kLongestGroupedTile];  // rows of `out`
  // Where gathered rows start in x, in pieces of 16 bytes. Each 16 are in the order 0, 4, 8, 12, 1,
  // and so on, in which a gathering thread's lie together.
  alignas(16) uint32_t sources[kLongestGroupedTile];
};

// What does not depend on the weight's type. The weight's stages follow it, and then any table of
// points.
struct alignas(1024) GroupedShared {
  static constexpr int kTasks = 3;
  static constexpr int kWeightStages = 2;
  static constexpr int kSlabBytes = kLongestGroupedTile * kMatrixSlabBytes;

  std::byte x[kUnitSlabs][kSlabBytes];  // swizzled
  std::byte results[kGroupedGroups][2][kGroupedStoreRows * kMatrixSlabBytes];
  GroupedTask tasks[kTasks];
  uint64_t task_barriers[kTasks][2];
  uint64_t weight_barriers[kWeightStages][2];
  uint64_t x_filled[kUnitSlabs];
  uint64_t x_emptied[kUnitSlabs];
};

// A stage of the weight is [box][unit], or for bf16 [slab][box][row][128 bytes].
template <DType kType>
struct GroupedStage {
  static constexpr bool kBlocked = is_blocked(kType);
  static constexpr int kSlabs = kBlocked ? kUnitSlabs : 2;
  static constexpr int kLayers = kBlocked ? 1 : kSlabs;  // of boxes
  static constexpr int kRunBytes = weight_box_bytes(kType, kUnitRows);
  static constexpr int kBoxBytes = weight_box_bytes(kType, kGroupedBoxRows);
  static constexpr int kBoxPitch = round_up(kBoxBytes, 128);  // as the copy engine needs
  static constexpr int kLayerBytes = 2 * kGroupedGroups * kBoxPitch;
  static constexpr int kBytes = kLayers * kLayerBytes;
  static constexpr int kPointsAt = sizeof(GroupedShared) + GroupedShared::kWeightStages * kBytes;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// The ring of x has a stage for each slab of a unit, so every address in the multiplying loop is a
// constant. With a ClusterRing, finding them would take a tenth of that loop's instructions.
class SlabRing {
 public:
  __device__ explicit SlabRing(const GroupedShared& shared) : shared_(shared) {}

  // The whole block calls it.
  __device__ void initialize(int reading_warps, int writing_threads) const {
    if (const int slab = threadIdx.x; slab < kUnitSlabs) {
      ptx::init_barrier(filled(slab), writing_threads);
      ptx::init_barrier(emptied(slab), reading_warps);
    }
  }

  __device__ uint32_t data(int slab) const { return ptx::shared_address(shared_.x[slab]); }
  __device__ void next_unit() { lap_ ^= 1; }

  // As ClusterRing's.
  __device__ uint32_t claim(int slab) const {
    ptx::await(emptied(slab), lap_ ^ 1);
    return filled(slab);
  }
  __device__ void receive(int slab) const { ptx::await(filled(slab), lap_); }
  __device__ void release(int slab) const {
    if (threadIdx.x % kWarp == 0) ptx::arrive(emptied(slab));
  }

 private:
  __device__ uint32_t filled(int slab) const {
    return ptx::shared_address(shared_.x_filled + slab);
  }
  __device__ uint32_t emptied(int slab) const {
    return ptx::shared_address(shared_.x_emptied + slab);
  }

  const GroupedShared& shared_;
  int lap_ = 0;
};

struct GroupedRings {
  ClusterRing tasks;
  ClusterRing weight;
  SlabRing x;
};

__device__ inline GroupedRings grouped_rings(const GroupedShared& shared, int weight_stage_bytes) {
  using ptx::shared_address;
  constexpr Sharers kAlone{1, 0, 0, 1};
  return {{shared_address(shared.tasks), GroupedShared::kTasks, sizeof(GroupedTask),
           shared_address(shared.task_barriers), kAlone},
          {shared_address(&shared + 1), GroupedShared::kWeightStages, weight_stage_bytes,
           shared_address(shared.weight_barriers), kAlone},
          SlabRing(shared)};
}

// A whole warp's walk through its block's tasks.
class TaskReader {
 public:
  __device__ TaskReader(const GroupedShared& shared, ClusterRing& ring)
      : shared_(shared), ring_(ring) {}

  // Waits for the next task, and gives its rows, as a value that is known to be uniform.
  __device__ int receive() const {
    ring_.receive();
    return __shfl_sync(kAllLanes, task().rows, 0);
  }

  __device__ const GroupedTask& task() const { return shared_.tasks[ring_.stage()]; }

  __device__ void release() {
    __syncwarp();
    ring_.release_and_advance();
  }

 private:
  const GroupedShared& shared_;
  ClusterRing& ring_;
};
#endif

}  // namespace lockstep
