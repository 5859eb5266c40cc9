#pragma once

// What nvcc gives every .cu file, for the host's compiler. Kernels see the features of sm_90a.

#include <cstddef>

#include "cuda_runtime_api.h"
#include "thread_functions.h"
#include "warp_functions.h"

#define __CUDA_ARCH__ 900
#define __CUDA_ARCH_FEAT_SM90_ALL
#define __CUDA_ARCH_LIST__ 900, 1000  // the second for ptx/launch_control.cuh

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ thread_local  // ../machine/shared_memory.h says why

#define threadIdx ::lockstep::simulated::thread_place()
#define blockIdx ::lockstep::simulated::block_place()
inline constexpr const auto& blockDim = lockstep::simulated::block_extent;
inline constexpr const auto& gridDim = lockstep::simulated::grid_extent;

// A kernel's `extern __shared__ std::byte shared[]` declares one of these again, and so takes its
// label.
namespace lockstep {
namespace {
extern thread_local std::byte shared[] asm("lockstep_dynamic_shared");
extern thread_local std::byte tiles[] asm("lockstep_dynamic_shared");
}  // namespace
}  // namespace lockstep
