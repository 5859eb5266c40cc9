#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/barrier.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/tile_source.h"
#include "kernels/packed_layout.h"

namespace lockstep {

// Where a row's 16-byte piece lies in a slab.
__device__ inline int slab_offset(int row, int piece) {
  return row * kSlabRowBytes + (piece ^ (row & 7)) * 16;
}

// Stages of shared memory that some warps fill and others read. Whole warps make every call.
// sm_90 moves a tile with one instruction, and sm_80 with 16-byte copies.
class Ring {
 public:
  static constexpr int kMaxStages = VectorTiling::kMaxStages;
  static constexpr int kAlignment = 1024;  // of the memory and of every bf16 tile in it

  // One use of one stage.
  struct Turn {
    int stage = 0;
    int lap = 0;
  };

  // The whole block constructs it together. Writing warps send tiles, and gathering ones rows.
  __device__ Ring(uint32_t memory, int stages, int stage_bytes, int writing_warps,
                  int reading_warps, int gathering_warps = 0)
      : memory_(memory),
        barriers_(memory + stages * stage_bytes),
        stages_(stages),
        stage_bytes_(stage_bytes) {
    if (const Turn turn{static_cast<int>(threadIdx.x)}; turn.stage < stages) {
      ptx::init_barrier(filled(turn),
                        writing_warps * (kBulk ? 1 : kWarp) + gathering_warps * kWarp);
      ptx::init_barrier(emptied(turn), reading_warps);
    }
    __syncthreads();
  }

  __device__ void advance(Turn& turn) const {
    if (++turn.stage == stages_) turn = {0, turn.lap + 1};
  }

  // Where the memory of a ring ends.
  __device__ static uint32_t end_of(uint32_t memory, int stages, int stage_bytes) {
    return memory + stages * stage_bytes + 2 * kMaxStages * 8;
  }

  // Hides the latency of a source's first send().
  __device__ static void expect_use([[maybe_unused]] const TileSource& source) {
#if __CUDA_ARCH__ >= 900
    if (lane() == 0) ptx::prefetch_map(&source.map);
#endif
  }

  // Each writer opens a stage for `bytes`, sends exactly that many, and closes it.
  __device__ void open(Turn turn, [[maybe_unused]] int bytes) const {
    if (turn.lap > 0) ptx::await(emptied(turn), turn.lap - 1);
#if __CUDA_ARCH__ >= 900
    if (lane() == 0) ptx::arrive_expecting(filled(turn), bytes);
#endif
  }

  // A chunk of the rows from `first_row` goes to `offset` in the stage.
  __device__ void send(Turn turn, int offset, const TileSource& source, int first_row, int chunk,
                       [[maybe_unused]] bool read_once) const {
    const uint32_t target = data(turn) + offset;
#if __CUDA_ARCH__ >= 900
    if (lane() != 0) return;
    const bool packed = source.pieces > 0;
    ptx::copy_box(target, &source.map, packed ? chunk * source.pieces : first_row,
                  packed ? first_row / kUnitRows : chunk * kChunkSlabs, filled(turn),
                  ptx::cache_policy(read_once));
#else
    source.pieces > 0 ? copy_units(target, source, first_row, chunk)
                      : copy_slabs(target, source, first_row, chunk);
#endif
  }

  __device__ void close(Turn turn) const {
    if (!kBulk) ptx::arrive_after_copies(filled(turn));
  }

  // A gathering warp's whole turn. It fills the first `rows` of a bf16 tile of `tile_rows` at the
  // start of the stage, lane i naming the row of `matrix` that becomes row i.
  __device__ void gather(Turn turn, const ConstTensor& matrix, int own_row, int rows, int tile_rows,
                         int chunk) const {
    if (turn.lap > 0) ptx::await(emptied(turn), turn.lap - 1);
    const int column = chunk * kChunkColumns + lane() * 8;
    const bool inside = column < matrix.columns;
    for (int row = 0; row < rows; ++row) {
      const uint16_t* const source = matrix.row<uint16_t>(__shfl_sync(kAllLanes, own_row, row));
      ptx::copy_or_zero(data(turn) + slab_offset(lane() / 8 * tile_rows + row, lane() % 8),
                        source + (inside ? column : 0), inside);
    }
    ptx::arrive_after_copies(filled(turn));
  }

  // A writer's last call.
  __device__ void drain(bool gathered = false) const {
    if (kBulk && !gathered) return;
    ptx::close_copy_group();
    ptx::await_copy_groups<0>();
  }

  // A reader gets the stage's address once it is full, and releases it when done.
  __device__ uint32_t receive(Turn turn) const {
    ptx::await(filled(turn), turn.lap);
    return data(turn);
  }

  __device__ void release(Turn turn) const {
    ptx::fence_bulk_copies();  // the warp's last loads may still be on their way
    release_used(turn);
  }

  // Quicker, once every value loaded from the stage has been used. A negative stage is none.
  __device__ void release_used(Turn turn) const {
    __syncwarp();
    if (lane() == 0 && turn.stage >= 0) ptx::arrive(emptied(turn));
  }

 private:
#if __CUDA_ARCH__ >= 900
  static constexpr bool kBulk = true;
#else
  static constexpr bool kBulk = false;

  __device__ static void copy_slabs(uint32_t target, const TileSource& source, int first_row,
                                    int chunk) {
    const ConstTensor& matrix = source.matrix;
    const int slab = lane() / 8;
    const int column = chunk * kChunkColumns + lane() * 8;
    for (int row = 0; row < source.rows; ++row) {
      const bool inside = first_row + row < matrix.rows && column < matrix.columns;
      ptx::copy_or_zero(target + slab_offset(slab * source.rows + row, lane() % 8),
                        matrix.row<uint16_t>(inside ? first_row + row : 0) + (inside ? column : 0),
                        inside);
    }
  }

  __device__ static void copy_units(uint32_t target, const TileSource& source, int first_row,
                                    int chunk) {
    const int unit_bytes = source.bytes / (source.rows / kUnitRows);
    for (int row = first_row; row < first_row + source.rows; row += kUnitRows) {
      const bool inside = row < source.matrix.rows;
      const std::byte* const unit = unit_at(source.matrix, inside ? row : 0, chunk * kChunkColumns);
      for (int at = lane() * 16; at < unit_bytes; at += kWarp * 16) {
        ptx::copy_or_zero(target + at, unit + at, inside);
      }
      target += unit_bytes;
    }
  }
#endif

  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ uint32_t filled(Turn turn) const { return barriers_ + turn.stage * 8; }
  __device__ uint32_t emptied(Turn turn) const { return barriers_ + (kMaxStages + turn.stage) * 8; }
  __device__ uint32_t data(Turn turn) const { return memory_ + turn.stage * stage_bytes_; }

  uint32_t memory_;
  uint32_t barriers_;
  int stages_;
  int stage_bytes_;
};

}  // namespace lockstep
