#pragma once

#include <vector>

#include "kernels/plan/gpu_facts.h"
#include "kernels/plan/matmul_shape.h"

// Which GPU kernel runs a matmul. All of them give the same bits, so this is only about speed.

namespace lockstep {

// The tensor-core step: 16 outputs by 8 tokens, over 16 inputs.
inline constexpr int kMmaRows = 16;
inline constexpr int kMmaTokens = 8;
inline constexpr int kMmaDepth = 16;

// The stream kernel takes inputs in multiples of this.
inline constexpr int kSlabColumns = 64;

// A block of the stream kernel has `warps` * 16 outputs and `token_tiles` * 8 tokens, and buffers
// `stages` chunks of kChunk inputs.
struct StreamTiling {
  static constexpr int kChunk = 256;
  static constexpr int kMaxWarps = 4;
  static constexpr int kMaxStages = 8;
  static constexpr int kBarrierBytes = 128;

  int warps = 1;
  int token_tiles = 1;  // 1, 2 or 4
  int stages = 2;

  constexpr int stage_bytes() const {
    return (warps * kMmaRows + token_tiles * kMmaTokens) * kChunk * 2;
  }
  constexpr int shared_bytes() const { return stages * stage_bytes() + kBarrierBytes; }

  bool operator==(const StreamTiling&) const = default;
};

enum class MatmulKernel {
  kGeneric,  // any geometry, slowly
  kStream,   // at memory speed for few tokens
  kVendor,   // cuBLASLt
};

struct MatmulRequest {
  MatmulShape shape;
  int tokens = 0;
  bool inputs_aligned = false;   // rows of x and of the weight start on 16 bytes
  bool vendor_admitted = false;  // an algorithm was seen to give our bits for this request
};

struct MatmulPlan {
  MatmulKernel kernel = MatmulKernel::kGeneric;
  StreamTiling tiling;  // of kStream
};

MatmulPlan plan_matmul(const MatmulRequest& request, const GpuFacts& gpu);

// Token counts that share one cuBLASLt algorithm, both ends included.
struct TokenBand {
  int first = 0;
  int last = 0;
};

// The bands, up to `max_tokens`, in which plan_matmul() would use cuBLASLt.
std::vector<TokenBand> vendor_bands(int max_tokens);

constexpr bool vendor_can_take(const MatmulShape& shape) { return shape.inputs % 8 == 0; }

}  // namespace lockstep
