#pragma once

#include <cuda.h>

#include "kernels/cuda/expert_kernels.h"
#include "kernels/cuda/matrix_maps.h"

// What the grouped kernel and its launcher share.

namespace lockstep {

inline constexpr int kGroupedTileRows = 192;

// Warpgroups that multiply. Three share each copy of x, which keeps the L2 cache from binding.
inline constexpr int kGroupedGroups = 3;
inline constexpr int kGroupedThreads = (kGroupedGroups + 1) * 128;

// A warpgroup's rows of the weight come in two boxes: neighbours, or else a gate's and its up's.
inline constexpr int kGroupedBoxRows = kMatrixGroupRows / 2;
inline constexpr int kGroupedBoxes = 2 * kGroupedGroups;
inline constexpr int kGroupedBf16Slabs = 1;  // in a stage

// From one box to the next, since the copy engine's targets start on 128 bytes.
constexpr int grouped_box_pitch(DType weight) {
  return round_up(weight_box_bytes(weight, kGroupedBoxRows), 128);
}

constexpr int grouped_stage_bytes(DType weight) {
  return (is_blocked(weight) ? 1 : kGroupedBf16Slabs) * kGroupedBoxes * grouped_box_pitch(weight);
}

inline constexpr int kGroupedStoreRows = 32;  // that pass through a warpgroup's buffer together

// One ExpertTile by one run of the outputs: what a block does at a time.
struct alignas(16) GroupedTask {
  int rows;  // zero: there are no more tasks
  int output;
  // For each row, and repeating the last: where it starts in x, in 16 bytes, and its row of `out`.
  alignas(16) uint32_t sources[kGroupedTileRows];
  int32_t targets[kGroupedTileRows];
};

// The start of a block's shared memory. The stages of x follow, and then those of the weight.
struct alignas(1024) GroupedShared {
  static constexpr int kTasks = 3;
  static constexpr int kMostStages = 8;
  static constexpr int kXStageBytes = kGroupedTileRows * kMatrixSlabBytes;

  std::byte results[kGroupedGroups][2][kGroupedStoreRows * kMatrixSlabBytes];
  GroupedTask tasks[kTasks];
  uint64_t task_barriers[kTasks][2];
  uint64_t x_barriers[kMostStages][2];
  uint64_t weight_barriers[kMostStages][2];
};

// The kernel's one parameter.
struct GroupedJob {
  CUtensorMap weight_maps[2];  // for a warpgroup's first box and its second
  ExpertOrder order{nullptr, 0};
  uint32_t* tickets = nullptr;  // counts the tasks that are taken; zero before and after
  ConstTensor x;
  Tensor out;
  int chosen =
      0;  // of each token, if x has a row for each token; else zero, and `out` is scattered
  int pitch = 0;
  DType weight = {};
  bool gated = false;
  bool read_once = false;    // most experts have one tile
  bool out_aligned = false;  // rows of `out` are whole pieces of 16 bytes
  int units = 0;             // along the inputs
  int group_outputs = 0;     // of a warpgroup
  int output_runs = 0;       // tasks for each tile
  int x_stages = 0;
  int weight_stages = 0;

  int shared_bytes() const {
    return static_cast<int>(sizeof(GroupedShared)) + x_stages * GroupedShared::kXStageBytes +
           weight_stages * grouped_stage_bytes(weight);
  }
};

cudaError_t enqueue(const Queue& queue, const GroupedJob& job, int blocks);
cudaError_t enqueue_zero(const Queue& queue, uint32_t* word);

}  // namespace lockstep
