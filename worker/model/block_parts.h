#pragma once

#include <span>
#include <vector>

#include "checkpoint/tensor_manifest.h"
#include "worker/model/slice.h"
#include "worker/model/weights.h"

namespace lockstep {

struct LinearPart {
  const LinearTensors& tensors;
  Range rows;
  Range columns{0, tensors.weight.columns()};
};

// The one place that says which parts of which projections a rank stacks. It refers to `layer`.
struct BlockParts {
  BlockParts(const LayerTensors& layer, const Slice& slice, int head_dim);

  std::vector<LinearPart> qkv, output;
  std::vector<LinearPart> gate_up, down;  // empty without LayerTensors::mlp
};

// Neighbouring parts that are held in one type, and so in one matrix.
struct PartStack {
  DType dtype = DType::kF32;
  int rows = 0;
  int columns = 0;
  std::vector<LinearPart> parts;
};

std::vector<PartStack> stacks_of(std::span<const LinearPart> parts,
                                 const WeightTypeRule& weight_type);

}  // namespace lockstep
