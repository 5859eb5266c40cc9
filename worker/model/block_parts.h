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

  // `qkv` is all that is projected from the hidden state:
  // - queries, keys and values, and an indexer's queries and key;
  // - or the latent and the rotary key, the queries or their low-rank form, and an indexer's key
  // and
  //   head weights;
  // - or the queries' low-rank form, the row, pool_input_columns(), and an indexer's head weights;
  // - or a recurrent layer's inputs, in Recurrence's order.
  std::vector<LinearPart> qkv, output;
  // The rest are empty without those tensors.
  std::vector<LinearPart> queries;  // from their low-rank form
  std::vector<LinearPart> latent_up;
  std::vector<LinearPart> output_down;
  int output_groups = 1;  // of that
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
