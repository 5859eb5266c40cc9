// ChooseExperts and GroupChoices, for any number of tokens.

#include <algorithm>

#include "kernels/cuda/expert_choice.cuh"
#include "kernels/cuda/expert_kernels.h"
#include "kernels/cuda/launch.cuh"

namespace lockstep {
namespace {

constexpr int kChoosingWarps = 4;

template <int kEach>
__global__ void __launch_bounds__(kChoosingWarps* kWarp) choose_experts(ChooseExperts op) {
  ptx::admit_next_kernel();
  const WarpChooser<kEach> chooser(op);
  ptx::await_earlier_kernels();
  const int token = blockIdx.x * kChoosingWarps + threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  if (token >= op.out.tokens) return;
  const bool padding = op.slots && op.slots[token] < 0;
  const ExpertChoice choice = chooser.choose(op.logits.row<float>(token), op.table, token);
  if (lane < op.rule.chosen) op.out.of(token)[lane] = padding ? ExpertChoice{} : choice;
}

constexpr int kMaxGroupingThreads = 1024;

// Calls visit(index, expert counted from the first held, or -1) for this warp's run of the choices,
// 32 at a time and in order.
template <class Visit>
__device__ void for_each_choice(const ExpertBatch& batch, Visit visit) {
  constexpr int kAtOnce = 8;
  const int count = batch.choices.count();
  const int run = ceil_div(count, blockDim.x) * kWarp;
  const int begin = threadIdx.x / kWarp * run;
  const int end = min(begin + run, count);
  const int lane = threadIdx.x % kWarp;
  for (int first = begin; first < end; first += kAtOnce * kWarp) {
    int experts[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int index = first + i * kWarp + lane;
      experts[i] = index < end ? batch.choices.at(index).expert : -1;
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * kWarp >= end) break;
      const bool held = experts[i] >= batch.held.begin && experts[i] < batch.held.end;
      visit(first + i * kWarp + lane, held ? experts[i] - static_cast<int>(batch.held.begin) : -1);
    }
  }
}

// A block for each held expert. Each counts all the choices for itself, which is quicker than
// sharing the counts would be, and then places its own.
__global__ void __launch_bounds__(kMaxGroupingThreads)
    group_choices(GroupChoices op, int tile_rows) {
  __shared__ int counts[kMaxExperts];
  __shared__ int own_of_warp[kWarp];
  const int own = blockIdx.x;
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  for (int expert = threadIdx.x; expert <= own; expert += blockDim.x) counts[expert] = 0;
  __syncthreads();
  begin_kernel();

  int seen = 0;
  for_each_choice(op.batch, [&](int, int expert) {
    if (expert >= 0 && expert <= own) atomicAdd(&counts[expert], 1);
    seen += expert == own;
  });
  seen = __reduce_add_sync(kAllLanes, seen);
  if (lane == 0) own_of_warp[warp] = seen;
  __syncthreads();

  int first_row = 0;
  int first_tile = 0;
  for (int expert = lane; expert < own; expert += kWarp) {
    first_row += counts[expert];
    first_tile += ceil_div(counts[expert], tile_rows);
  }
  first_row = __reduce_add_sync(kAllLanes, first_row);
  first_tile = __reduce_add_sync(kAllLanes, first_tile);
  const int rows = counts[own];
  const ExpertOrder order(op.batch.order, op.batch.choices.count());
  if (threadIdx.x == 0 && own == gridDim.x - 1) {
    order.tile_count() = first_tile + ceil_div(rows, tile_rows);
    order.row_count() = first_row + rows;
  }
  if (threadIdx.x == 0 && rows > 0 && op.loads) add_batch(op.loads[own], rows);
  if (seen == 0) return;

  int placed = __reduce_add_sync(kAllLanes, lane < warp ? own_of_warp[lane] : 0);
  for_each_choice(op.batch, [&](int index, int expert) {
    const uint32_t matches = __ballot_sync(kAllLanes, expert == own);
    const int row = placed + __popc(matches & ((1u << lane) - 1));
    placed += __popc(matches);
    if (expert != own) return;
    order.choice_of_row()[first_row + row] = index;
    if (row % tile_rows != 0) return;
    order.tiles()[first_tile + row / tile_rows] = {own, first_row + row, min(tile_rows, rows - row),
                                                   index};
  });
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const ChooseExperts& op) {
  const int each = experts_of_lane(op.rule.experts);
  const auto kernel = each == 4   ? choose_experts<4>
                      : each == 8 ? choose_experts<8>
                                  : choose_experts<16>;
  const dim3 blocks(ceil_div(op.out.tokens, kChoosingWarps));
  return launch(queue, kernel, {blocks, kChoosingWarps * kWarp}, op);
}

cudaError_t enqueue_grouping(const Queue& queue, const GroupChoices& op, int tile_rows) {
  const int threads =
      std::min(round_up(ceil_div(op.batch.choices.count(), 2), kWarp), kMaxGroupingThreads);
  const dim3 blocks(static_cast<unsigned>(op.batch.held.size()));
  return launch(queue, group_choices, {blocks, threads}, op, tile_rows);
}

}  // namespace lockstep
