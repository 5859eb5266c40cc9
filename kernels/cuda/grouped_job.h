#pragma once

#include <cuda.h>

#include "kernels/cuda/expert_kernels.h"
#include "kernels/cuda/matrix_maps.h"

// What the grouped kernel and its launcher share.

namespace lockstep {

// A warpgroup's rows of the weight come in two boxes: neighbours, or else a gate's and its up's.
inline constexpr int kGroupedBoxRows = kMatrixGroupRows / 2;

// Rows of x that lie together come in the least box that holds them, a multiple of this.
inline constexpr int kGroupedBoxStep = 32;

// The kernel's one parameter.
struct GroupedJob {
  CUtensorMap weight_maps[2];  // for a warpgroup's first box and its second
  CUtensorMap x_maps[kLongestGroupedTile / kGroupedBoxStep];  // unless it gathers
  int pitches[2] = {};
  ExpertOrder order{nullptr, 0};
  uint32_t* tickets = nullptr;  // counts the tasks that are drawn; zero before and after
  ConstTensor x;
  Tensor out;
  uint32_t out_row_bytes = 0;
  Gating gating;
  DType weight = {};
  bool gathers = false;  // x is by token and `out` in the grouped order, or else `out` is by choice
  bool gated = false;
  bool plain_gating = true;  // it is the default, which takes fewer instructions
  bool read_once = false;    // most experts have one tile
  bool out_aligned = false;  // rows of `out` are whole pieces of 16 bytes
  int chosen = 0;
  int units = 0;          // along the inputs
  int group_outputs = 0;  // of a warpgroup
  int groups = 0;         // warpgroups that have outputs in a task
  int tile_tasks = 0;
};

cudaError_t enqueue(const Queue& queue, const GroupedJob& job, int blocks);

cudaError_t enqueue_zero(const Queue& queue, uint32_t* word);

}  // namespace lockstep
