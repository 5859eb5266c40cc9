#pragma once

// How tasks and their operands reach the grouped kernel's warpgroups. One warp takes the tasks and
// copies the weight, and three gather x.

#include "kernels/cuda/cluster_ring.cuh"
#include "kernels/cuda/grouped_job.h"
#include "kernels/cuda/matrix_readers.cuh"
#include "kernels/cuda/ptx/overlap.cuh"
#include "kernels/cuda/ptx/settle.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace lockstep {

inline constexpr int kGatheringThreads = 3 * kWarp;

struct GroupedRings {
  ClusterRing tasks;
  ClusterRing x;
  ClusterRing weight;
};

template <DType kType>
__device__ inline GroupedRings grouped_rings(const GroupedJob& job, GroupedShared& shared) {
  using ptx::shared_address;
  constexpr int kStageBytes = grouped_stage_bytes(kType);
  constexpr Sharers kAlone{1, 0, 0, 1};
  const uint32_t x = shared_address(&shared + 1);
  return {{shared_address(shared.tasks), GroupedShared::kTasks, sizeof(GroupedTask),
           shared_address(shared.task_barriers), kAlone},
          {x, job.x_stages, GroupedShared::kXStageBytes, shared_address(shared.x_barriers), kAlone},
          {x + job.x_stages * GroupedShared::kXStageBytes, job.weight_stages, kStageBytes,
           shared_address(shared.weight_barriers), kAlone}};
}

// For whole warps. Calls visit(task, its rows).
template <class Visit>
__device__ inline void for_each_task(const GroupedShared& shared, ClusterRing& ring, Visit visit) {
  while (true) {
    ring.receive();
    const GroupedTask& task = shared.tasks[ring.stage()];
    const int rows =
        __shfl_sync(kAllLanes, task.rows, 0);  // which tells the compiler it is uniform
    if (rows == 0) return;
    visit(task, rows);
    __syncwarp();
    ring.release_and_advance();
  }
}

struct TaskPlace {
  int tile;
  int output;
};

// Within a band of tiles the tile varies fastest, so an expert's tiles read its weights together.
__device__ inline TaskPlace place_of(const GroupedJob& job, unsigned task, unsigned tiles) {
  constexpr unsigned kBandTiles = 8;
  const unsigned first = task / (kBandTiles * job.output_runs) * kBandTiles;
  const unsigned width = min(kBandTiles, tiles - first);
  const unsigned in_band = task - first * job.output_runs;
  return {static_cast<int>(first + in_band % width),
          static_cast<int>(in_band / width * kGroupedGroups * job.group_outputs)};
}

// For a whole warp.
__device__ inline void describe_task(const GroupedJob& job, const ExpertTile& tile, int output,
                                     GroupedTask& task) {
  constexpr int kEach = kGroupedTileRows / kWarp;
  const int lane = threadIdx.x % kWarp;
  const auto row_of = [&](int i) { return tile.first_row + min(i * kWarp + lane, tile.rows - 1); };
  int choices[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) choices[i] = __ldcg(job.order.choice_of_row() + row_of(i));
  const auto row_pieces = static_cast<uint32_t>(job.x.stride / 8);
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const bool gathers = job.chosen > 0;
    const uint32_t source = gathers ? static_cast<uint32_t>(choices[i]) / job.chosen : row_of(i);
    task.sources[i * kWarp + lane] = source * row_pieces;
    task.targets[i * kWarp + lane] = gathers ? row_of(i) : choices[i];
  }
  if (lane == 0) {
    task.rows = tile.rows;
    task.output = output;
  }
}

// One thread's work for a task. A stage is [box][unit], or for bf16 [slab][box][row][128 bytes].
// Warpgroups with no outputs get nothing.
template <DType kType>
__device__ inline void copy_weight(const GroupedJob& job, ClusterRing& ring, int expert,
                                   int output) {
  constexpr bool kBlocked = is_blocked(kType);
  constexpr int kBoxBytes = weight_box_bytes(kType, kGroupedBoxRows);
  constexpr int kBoxPitch = grouped_box_pitch(kType);
  constexpr int kPieces = kBlocked ? unit_pieces(kType) : 0;
  constexpr int kSlabs = kBlocked ? 1 : kGroupedBf16Slabs;
  const int groups = min(kGroupedGroups, ceil_div(job.out.columns - output, job.group_outputs));
  const int first_row = expert * job.pitch + output;
  const uint64_t policy = ptx::cache_policy(job.read_once);
  const int depth = kBlocked ? job.units : job.units * kUnitSlabs;
  for (int first = 0; first < depth; first += kSlabs, ring.advance()) {
    const uint32_t barrier = ring.open(kSlabs * 2 * groups * kBoxBytes);
#pragma unroll 1
    for (int box = 0; box < 2 * groups; ++box) {
      const int row = first_row + (job.gated ? box / 2 : box) * kGroupedBoxRows;
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        const int4 at = kBlocked ? int4{0, first * kPieces, row / kUnitRows, 0}
                                 : int4{(first + slab) * kSlabInputs, row, 0, 0};
        ptx::broadcast_box(ring.data() + (slab * kGroupedBoxes + box) * kBoxPitch,
                           &job.weight_maps[box % 2], at, barrier, 1, policy);
      }
    }
  }
}

// One warp's whole work. Tasks differ in length, so after its first a block takes whichever is
// next, and as late as it can.
template <DType kType>
__device__ inline void lead_block(const GroupedJob& job, GroupedShared& shared,
                                  GroupedRings& rings) {
  const bool leads = threadIdx.x % kWarp == 0;
  // ExpertsDown follows an ExpertsUp that admitted it only once the order was complete.
  if (job.chosen > 0) ptx::await_earlier_kernels();
  const unsigned tiles = __ldcg(&job.order.tile_count());
  const unsigned tasks = tiles * job.output_runs;
  for (unsigned task = blockIdx.x; task < tasks; task = __shfl_sync(kAllLanes, task, 0)) {
    const TaskPlace place = place_of(job, task, tiles);
    const auto tile = std::bit_cast<ExpertTile>(
        __ldcg(reinterpret_cast<const int4*>(job.order.tiles() + place.tile)));
    const uint32_t described = rings.tasks.claim();
    describe_task(job, tile, place.output, shared.tasks[rings.tasks.stage()]);
    ptx::arrive(described);
    rings.tasks.advance();
    if (leads) {
      copy_weight<kType>(job, rings.weight, tile.expert, place.output);
      ptx::await_earlier_kernels();
      // One ticket is drawn after each task, so the last brings the count back to zero.
      task = gridDim.x + atomicInc(job.tickets, tasks - 1);
    }
  }
  const uint32_t described = rings.tasks.claim();
  if (leads) shared.tasks[rings.tasks.stage()].rows = 0;
  ptx::arrive(described);
}

// The whole work of kGatheringThreads. A stage is [row][128 bytes], swizzled. Eight threads share
// four rows in each pass. What lies past a tile's rows stays as it is, and its sums go unused.
__device__ inline void gather_x(const GroupedJob& job, const GroupedShared& shared,
                                GroupedRings& rings, int thread) {
  constexpr int kPassRows = kGatheringThreads / 8 * 4;
  constexpr int kPasses = ceil_div(kGroupedTileRows, kPassRows);
  const int first_row = thread / 8 * 4, piece = thread % 8;
  const uint32_t own = first_row * kMatrixSlabBytes + (piece ^ first_row % 8) * 16;
  ClusterRing& ring = rings.x;
  ptx::await_earlier_kernels();
  for_each_task(shared, rings.tasks, [&](const GroupedTask& task, int rows) {
    const uint32_t sources = ptx::shared_address(task.sources + first_row);
#pragma unroll 1
    for (int column = 0; column < job.units * kUnitColumns; column += kSlabInputs) {
      const bool inside = column < job.x.columns;
      const uint4* const from = ptx::settled(reinterpret_cast<const uint4*>(job.x.data) +
                                             (inside ? column / 8 : 0) + piece);
      uint32_t starts[2][4];
      ptx::load_shared<16>(starts[0], sources);
      const uint32_t barrier = ring.claim();
      const uint32_t to = ring.data() + own;
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (first_row + pass * kPassRows >= rows) break;
        if (pass + 1 < kPasses) {
          ptx::load_shared<16>(starts[(pass + 1) % 2], sources + (pass + 1) * kPassRows * 4);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          ptx::copy_or_zero((to ^ i * 16) + (pass * kPassRows + i) * kMatrixSlabBytes,
                            from + starts[pass % 2][i], inside);
        }
      }
      ptx::arrive_after_copies(barrier);
      ring.advance();
    }
  });
  ptx::close_copy_group();
  ptx::await_copy_groups<0>();
}

}  // namespace lockstep

#endif
