#pragma once

#include <algorithm>
#include <compare>

#include "base/dtype.h"

namespace lockstep {

enum class MatmulRole : uint8_t { kQkv, kAttentionOutput, kGateUp, kDown, kRouter, kHead };

// What becomes of the product: Matmul, GatedMatmul and NominatingMatmul.
enum class Epilogue : uint8_t { kStore, kSwiGlu, kNominate };

// What stays the same about a matmul from step to step.
struct MatmulShape {
  int outputs = 0;  // rows of the weight, so for kSwiGlu both gate and up
  int inputs = 0;
  DType out = DType::kBF16;  // of the product, before its epilogue
  DType weight = DType::kBF16;
  MatmulRole role = MatmulRole::kQkv;
  Epilogue epilogue = Epilogue::kStore;
  int paired_outputs = 0;  // beside `outputs`
  DType paired_weight = {};
  int groups = 1;  // as in Matmul; `outputs` counts them all

  auto operator<=>(const MatmulShape&) const = default;
};

// Part of the GPU's format. A router has too few outputs to occupy a card, so its inputs are cut
// into segments of this length, each summed from zero, and the sums are added in order. Routers are
// never sharded, so the rank count cannot change this.
constexpr int input_segment_length(const MatmulShape& shape) {
  constexpr int kStep = 256;
  constexpr int kWantedRows = 2048;  // outputs * segments
  const int most = shape.role == MatmulRole::kRouter ? std::max(kWantedRows / shape.outputs, 1) : 1;
  return round_up(ceil_div(shape.inputs, most), kStep);
}

constexpr int input_segments(const MatmulShape& shape) {
  return ceil_div(shape.inputs, input_segment_length(shape));
}

}  // namespace lockstep
