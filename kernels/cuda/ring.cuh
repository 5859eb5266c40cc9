#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/barrier.cuh"
#include "kernels/cuda/reduce.cuh"

namespace lockstep {

// Rows of global memory. Their starts and `bytes` are multiples of 16.
struct RowRun {
  const void* first;
  int64_t stride_bytes;
  int count;
  int bytes;
  bool read_once;
};

// Stages of shared memory that one warp fills and other warps read. Whole warps make every call.
// sm_90 moves a row with one bulk copy, and sm_80 with a 16-byte copy per lane.
class Ring {
 public:
  static constexpr int kMaxStages = 8;
  static constexpr int kBarrierBytes = 2 * kMaxStages * 8;  // they precede the stages

  // One use of one stage.
  struct Turn {
    int stage = 0;
    int lap = 0;
  };

  // The whole block constructs it together.
  __device__ Ring(uint32_t memory, int stages, int stage_bytes, int reading_warps)
      : memory_(memory), stages_(stages), stage_bytes_(stage_bytes) {
    if (const Turn turn{static_cast<int>(threadIdx.x)}; turn.stage < stages) {
      ptx::init_barrier(filled(turn), kBulk ? 1 : kWarp);
      ptx::init_barrier(emptied(turn), reading_warps * kWarp);
    }
    __syncthreads();
  }

  __device__ int stages() const { return stages_; }

  __device__ void advance(Turn& turn) const {
    if (++turn.stage == stages_) turn = {0, turn.lap + 1};
  }

  // The writer opens a stage for `bytes`, sends exactly that many, and closes it.
  __device__ void open(Turn turn, [[maybe_unused]] int bytes) const {
    if (turn.lap > 0) ptx::await(emptied(turn), turn.lap - 1);
#if __CUDA_ARCH__ >= 900
    if (lane() == 0) ptx::arrive_expecting(filled(turn), bytes);
    __syncwarp();
#endif
  }

  __device__ void send(Turn turn, int offset, int pitch, const RowRun& rows) const {
    const uint32_t target = data(turn) + offset;
    const auto* const source = static_cast<const std::byte*>(rows.first);
#if __CUDA_ARCH__ >= 900
    const uint64_t policy = ptx::cache_policy(rows.read_once);
    for (int row = lane(); row < rows.count; row += kWarp) {
      ptx::bulk_copy(target + row * pitch, source + row * rows.stride_bytes, rows.bytes,
                     filled(turn), policy);
    }
#else
    for (int at = lane() * 16; at < rows.bytes; at += kWarp * 16) {
      for (int row = 0; row < rows.count; ++row) {
        ptx::copy_or_zero(target + row * pitch + at, source + row * rows.stride_bytes + at, true);
      }
    }
#endif
  }

  __device__ void close(Turn turn) const {
    if (!kBulk) ptx::arrive_after_copies(filled(turn));
  }

  // The writer's last call.
  __device__ void drain() const {
    if (kBulk) return;
    ptx::close_copy_group();
    ptx::await_copy_groups<0>();
  }

  // A reader gets the stage's address once it is full, and releases it when done.
  __device__ uint32_t receive(Turn turn) const {
    ptx::await(filled(turn), turn.lap);
    return data(turn);
  }

  __device__ void release(Turn turn) const { ptx::arrive(emptied(turn)); }

 private:
#if __CUDA_ARCH__ >= 900
  static constexpr bool kBulk = true;
#else
  static constexpr bool kBulk = false;
#endif

  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ uint32_t filled(Turn turn) const { return memory_ + turn.stage * 8; }
  __device__ uint32_t emptied(Turn turn) const { return memory_ + (kMaxStages + turn.stage) * 8; }
  __device__ uint32_t data(Turn turn) const {
    return memory_ + kBarrierBytes + turn.stage * stage_bytes_;
  }

  uint32_t memory_;
  int stages_;
  int stage_bytes_;
};

}  // namespace lockstep
