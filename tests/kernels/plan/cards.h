#pragma once

#include "kernels/plan/gpu_facts.h"

// One card of each compute capability, with the code that it loads from a default build.

namespace lockstep {

inline constexpr GpuFacts kA100{108, 163 << 10, 80, GpuCode::kSm80};
inline constexpr GpuFacts kA10{72, 99 << 10, 86, GpuCode::kSm80};
inline constexpr GpuFacts kRtx4090{128, 99 << 10, 89, GpuCode::kSm80};
inline constexpr GpuFacts kH100{132, 227 << 10, 90, GpuCode::kSm90a};
inline constexpr GpuFacts kB200{148, 227 << 10, 100, GpuCode::kSm90};
inline constexpr GpuFacts kB300{148, 227 << 10, 103, GpuCode::kSm90};
inline constexpr GpuFacts kRtx5090{170, 99 << 10, 120, GpuCode::kSm90};
inline constexpr GpuFacts kGb10{48, 99 << 10, 121, GpuCode::kSm90};

inline constexpr GpuFacts kEveryCard[] = {kA100, kA10,  kRtx4090, kH100,
                                          kB200, kB300, kRtx5090, kGb10};

}  // namespace lockstep
