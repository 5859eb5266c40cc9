#pragma once

// How tasks and their operands reach the grouped kernel's warpgroups. One warp draws the tasks and
// copies the weight. Three more gather x, or else one of their threads copies it.

#include "kernels/cuda/grouped_memory.cuh"
#include "kernels/cuda/ptx/overlap.cuh"
#include "kernels/cuda/ptx/settle.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace lockstep {

inline constexpr int kGatheringWarps = 3;

struct TaskPlace {
  ExpertTile tile;
  int output;
};

// Within a band of tiles the tile varies fastest, so an expert's tiles read its weights together.
// The order is read through L2, as ExpertsDown does not wait before it reads it.
__device__ inline TaskPlace place_of(const GroupedJob& job, unsigned task, unsigned tiles) {
  constexpr unsigned kBandTiles = 8;
  const unsigned first = task / (kBandTiles * job.tile_tasks) * kBandTiles;
  const unsigned width = min(kBandTiles, tiles - first);
  const unsigned in_band = task - first * job.tile_tasks;
  const ExpertTile* const tile = job.order.tiles() + first + in_band % width;
  return {std::bit_cast<ExpertTile>(__ldcg(reinterpret_cast<const int4*>(tile))),
          static_cast<int>(in_band / width) * job.groups * job.group_outputs};
}

// For a whole warp.
__device__ inline void describe_task(const GroupedJob& job, const TaskPlace& place,
                                     GroupedTask& task) {
  constexpr int kEach = kLongestGroupedTile / kWarp;
  const ExpertTile& tile = place.tile;
  const int lane = threadIdx.x % kWarp;
  const auto row_of = [&](int i) { return tile.first_row + min(i * kWarp + lane, tile.rows - 1); };
  uint32_t choices[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) choices[i] = __ldcg(job.order.choice_of_row() + row_of(i));
  const auto row_pieces = static_cast<uint32_t>(job.x.stride / 8);
  const int turned = lane / 16 * 16 + lane % 4 * 4 + lane / 4 % 4;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (job.gathers) task.sources[i * kWarp + turned] = choices[i] / job.chosen * row_pieces;
    task.targets[i * kWarp + lane] = job.gathers ? row_of(i) : choices[i];
  }
  if (lane == 0) {
    task.rows = tile.rows;
    task.first_row = tile.first_row;
    task.output = place.output;
  }
}

// One thread's work for a task. Warpgroups that have no outputs get nothing.
template <DType kType>
__device__ inline void copy_weight(const GroupedJob& job, ClusterRing& ring,
                                   const TaskPlace& place) {
  using Stage = GroupedStage<kType>;
  constexpr int kPieces = Stage::kBlocked ? unit_pieces(kType) : 0;
  const int groups = min(job.groups, ceil_div(job.out.columns - place.output, job.group_outputs));
  const uint64_t policy = ptx::cache_policy(job.read_once);
#pragma unroll 1
  for (int slab = 0; slab < job.units * kUnitSlabs; slab += Stage::kSlabs, ring.advance()) {
    const uint32_t barrier = ring.open(Stage::kLayers * 2 * groups * Stage::kBoxBytes);
#pragma unroll 1
    for (int box = 0; box < 2 * groups; ++box) {
      const int row = place.tile.expert * job.pitches[box % 2] + place.output +
                      (job.gated ? box / 2 : box) * kGroupedBoxRows;
#pragma unroll
      for (int layer = 0; layer < Stage::kLayers; ++layer) {
        const int4 at = Stage::kBlocked ? int4{0, slab / kUnitSlabs * kPieces, row / kUnitRows, 0}
                                        : int4{(slab + layer) * kSlabInputs, row, 0, 0};
        ptx::broadcast_box(ring.data() + layer * Stage::kLayerBytes + box * Stage::kBoxPitch,
                           &job.weight_maps[box % 2], at, barrier, 1, policy);
      }
    }
  }
}

// One warp's whole work. Tasks differ in length, so after its first a block draws whichever is
// next, and as late as it can. Nothing that is computed depends on which that is.
template <DType kType>
__device__ inline void lead_block(const GroupedJob& job, GroupedShared& shared,
                                  GroupedRings& rings) {
  const bool leads = threadIdx.x % kWarp == 0;
  if (job.gathers) ptx::await_earlier_kernels();
  const unsigned tiles = __ldcg(&job.order.tile_count());
  const unsigned tasks = tiles * job.tile_tasks;
  for (unsigned task = blockIdx.x; task < tasks; task = __shfl_sync(kAllLanes, task, 0)) {
    const TaskPlace place = place_of(job, task, tiles);
    const uint32_t described = rings.tasks.claim();
    describe_task(job, place, shared.tasks[rings.tasks.stage()]);
    ptx::arrive(described);
    rings.tasks.advance();
    if (leads) {
      copy_weight<kType>(job, rings.weight, place);
      ptx::await_earlier_kernels();
      // One ticket is drawn after each task, so the last brings the count back to zero.
      task = gridDim.x + atomicInc(job.tickets, tasks - 1);
    }
  }
  const uint32_t described = rings.tasks.claim();
  if (leads) shared.tasks[rings.tasks.stage()].rows = 0;
  ptx::arrive(described);
}

// One thread's work for a task whose rows lie together. The sums of rows past the tile go unused.
__device__ inline void copy_rows(const GroupedJob& job, SlabRing& ring, int first_row, int rows) {
  const int steps = ceil_div(rows, kGroupedBoxStep);
  const uint64_t policy = ptx::cache_policy(false);
#pragma unroll 1
  for (int unit = 0; unit < job.units; ++unit, ring.next_unit()) {
#pragma unroll
    for (int slab = 0; slab < kUnitSlabs; ++slab) {
      const uint32_t barrier = ring.claim(slab);
      ptx::arrive_expecting(barrier, steps * kGroupedBoxStep * kMatrixSlabBytes);
      ptx::broadcast_box(ring.data(slab), &job.x_maps[steps - 1],
                         {unit * kUnitColumns + slab * kSlabInputs, first_row, 0, 0}, barrier, 1,
                         policy);
    }
  }
}

// In each pass a gathering warp takes 16 rows, four at a time.
inline constexpr int kPassRows = kGatheringWarps * 16;

// A gathering warp's work for a task, of which it has `rows` from `first_row` on. Rows of a stage
// that no pass reaches stay as they are. Each count of passes has a loop without branches.
template <int kPasses = 0>
__device__ inline void gather_rows(const GroupedJob& job, SlabRing& ring, const GroupedTask& task,
                                   int first_row, int rows) {
  if constexpr (kPasses * kPassRows < kLongestGroupedTile) {
    if (rows > kPasses * kPassRows)
      return gather_rows<kPasses + 1>(job, ring, task, first_row, rows);
  }
  constexpr int kSlabPieces = kMatrixSlabBytes / 16;
  const uint32_t lane = ptx::settled(threadIdx.x) % kWarp;
  const int own_row = lane / 8, piece = lane % 8;
  const uint32_t own =
      ring.data(0) + (first_row + own_row) * kMatrixSlabBytes + (piece ^ own_row) * 16;
  const uint32_t sources = ptx::shared_address(task.sources + first_row + 4 * own_row);
  const uint4* from = reinterpret_cast<const uint4*>(job.x.data) + piece;
#pragma unroll 1
  for (int left = job.x.columns; left > 0; left -= kUnitColumns, ring.next_unit()) {
#pragma unroll
    for (int slab = 0; slab < kUnitSlabs; ++slab) {
      uint32_t starts[kPasses + 1][4];
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        ptx::load_shared<16>(starts[pass], sources + pass * kPassRows * sizeof(uint32_t));
      }
      const uint32_t barrier = ring.claim(slab);
#pragma unroll
      for (int i = 0; i < 4 * kPasses; ++i) {
        const int row = slab * kLongestGroupedTile + i / 4 * kPassRows + i % 4 * 4;
        ptx::copy_or_zero((own ^ i % 2 * 64) + row * kMatrixSlabBytes,
                          from + starts[i / 4][i % 4] + slab * kSlabPieces,
                          slab * kSlabInputs < left);
      }
      ptx::arrive_after_copies(barrier);
    }
    from = ptx::settled(from + kUnitSlabs * kSlabPieces);
  }
}

// The whole work of the gathering warps, of which this is number `warp`.
__device__ inline void feed_x(const GroupedJob& job, const GroupedShared& shared,
                              GroupedRings& rings, int warp) {
  ptx::await_earlier_kernels();
  TaskReader tasks(shared, rings.tasks);
  // In one loop, the lone thread's branch would make the ring's place a value of each lane.
  if (!job.gathers) {
    for (; const int rows = tasks.receive(); tasks.release()) {
      if (warp > 0 || threadIdx.x % kWarp > 0) continue;
      copy_rows(job, rings.x, tasks.task().first_row, rows);
    }
    return;
  }
  for (; const int rows = tasks.receive(); tasks.release()) {
    gather_rows(job, rings.x, tasks.task(), 16 * warp, rows - 16 * warp);
  }
  ptx::close_copy_group();
  ptx::await_copy_groups<0>();
}

}  // namespace lockstep

#endif
