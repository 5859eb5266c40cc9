#pragma once

#include "kernels/cuda/ptx/overlap.cuh"
#include "kernels/cuda/ptx/settle.cuh"

namespace lockstep {

// A small kernel runs each instruction once, just as the matmuls after it fill the memory system
// with their early reads, so fetching its code can take longer than running it. With `rehearse`,
// the block first calls work(false) while earlier kernels run: that must take the same branches,
// but read only weights and write only shared memory. Then come prepare(), the wait and work(true).
template <class Prepare, class Work>
__device__ inline void rehearse_and_run(bool rehearse, Prepare prepare, Work work) {
  // The compiler must not know the pass, or each would get code of its own.
#pragma unroll 1
  for (uint32_t pass = ptx::settled(rehearse ? 0u : 1u); pass < 2; pass = ptx::settled(pass + 1)) {
    if (pass == 1) {
      prepare();
      __syncthreads();
      ptx::await_earlier_kernels();
    }
    work(ptx::settled(pass) == 1);
  }
}

}  // namespace lockstep
