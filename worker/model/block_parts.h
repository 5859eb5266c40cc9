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
  BlockParts(const ModelSpec& spec, const LayerTensors& layer, const Slice& slice);

  // With latent attention, `qkv` is the latent and the rotary key, the queries or their low-rank
  // form, and an indexer's key and head weights. In a recurrent layer it has Recurrence's order.
  std::vector<LinearPart> qkv, output;
  std::vector<LinearPart> latent_queries,
      latent_up;  // empty without those tensors, as are the rest
  std::vector<LinearPart> predictor;
  std::vector<LinearPart> gate_up, down;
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
