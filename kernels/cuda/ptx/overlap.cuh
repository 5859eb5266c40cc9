#pragma once

// From sm_90, a kernel may start while those before it in the stream still run. Until it has called
// await_earlier_kernels() it may read only what no kernel writes (weights and step inputs), and may
// write nothing. Every grid must make that call in at least one block: that is what orders the
// kernels after it behind the kernels before it.
//
// A grid whose blocks all wait before they admit the next kernel is a barrier: the kernels after it
// may read at once what those before it wrote, through L2.

namespace lockstep::ptx {

__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace lockstep::ptx
