#pragma once

#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/barrier.cuh"
#include "kernels/cuda/ptx/cluster.cuh"
#include "kernels/cuda/reduce.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace lockstep {

// The blocks of a cluster that need the same copies. Each fetches a share for all of them.
struct Sharers {
  int count;
  int own;  // this block's place among them
  int first_rank;
  int rank_step;

  __device__ uint16_t ranks() const {
    uint16_t bits = 0;
    for (int i = 0; i < count; ++i) bits |= 1 << (first_rank + i * rank_step);
    return bits;
  }
};

// A ring whose stages are refilled once every reading warp of every sharer has released them. Each
// thread has its own copy, and its own place in the ring.
class ClusterRing {
 public:
  __device__ ClusterRing(uint32_t memory, int stages, int stage_bytes, uint32_t barriers,
                         Sharers sharers)
      : memory_(memory),
        barriers_(barriers),
        stages_(stages),
        stage_bytes_(stage_bytes),
        sharers_(sharers) {}

  // The whole block calls it.
  __device__ void initialize(int reading_warps, int writing_threads = 1) const {
    if (const int stage = threadIdx.x; stage < stages_) {
      ptx::init_barrier(filled(stage), writing_threads);
      ptx::init_barrier(emptied(stage), reading_warps * sharers_.count);
    }
  }

  __device__ const Sharers& sharers() const { return sharers_; }
  __device__ int stage() const { return stage_; }
  __device__ uint32_t data() const { return memory_ + stage_ * stage_bytes_; }

  __device__ void advance() {
    if (++stage_ == stages_) {
      stage_ = 0;
      lap_ ^= 1;
    }
  }

  // For a writing thread: gives the barrier at which it must arrive once it has filled the stage.
  __device__ uint32_t claim() const {
    ptx::await(emptied(stage_), lap_ ^ 1);  // a new barrier counts its phase -1 as complete
    return filled(stage_);
  }

  // For a lone writer: gives the barrier on which `bytes` must land, from all sharers together.
  __device__ uint32_t open(int bytes) const {
    ptx::arrive_expecting(claim(), bytes);
    return filled(stage_);
  }

  // The writer's last call. A block must outlive the arrivals of the others.
  __device__ void drain() {
    if (sharers_.count == 1) return;
    for (int i = 0; i < stages_; ++i, advance()) ptx::await(emptied(stage_), lap_ ^ 1);
  }

  // For whole reading warps.
  __device__ uint32_t receive() const {
    ptx::await(filled(stage_), lap_);
    return data();
  }

  // The warp's reads must be over: a wgmma has been waited for, or has taken what was loaded.
  __device__ void release(int stage) const {
    const int lane = threadIdx.x % kWarp;
    ptx::arrive_at(emptied(stage), sharers_.first_rank + lane * sharers_.rank_step,
                   lane < sharers_.count);
  }

  __device__ void release_and_advance() {
    release(stage_);
    advance();
  }

 private:
  __device__ uint32_t filled(int stage) const { return barriers_ + stage * 16; }
  __device__ uint32_t emptied(int stage) const { return filled(stage) + 8; }

  uint32_t memory_;
  uint32_t barriers_;
  int stages_;
  int stage_bytes_;
  Sharers sharers_;
  int stage_ = 0;
  int lap_ = 0;
};

}  // namespace lockstep

#endif
