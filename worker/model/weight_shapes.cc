// The matmuls that the weights of weights.h take part in.

#include <algorithm>

#include "worker/model/block_parts.h"
#include "worker/model/weights.h"

namespace lockstep {
namespace {

std::vector<MatmulShape> shapes_of(const LayerTensors& layer, const BlockParts& parts,
                                   DType activations, const WeightTypeRule& weight_type) {
  std::vector<MatmulShape> shapes;
  const auto add = [&](std::span<const LinearPart> linear, MatmulRole role, Epilogue epilogue) {
    const std::vector<PartStack> stacks = stacks_of(linear, weight_type);
    for (size_t i = 0; i < stacks.size(); i += 2) {
      const PartStack& first = stacks[i];
      MatmulShape shape{first.rows, first.columns, activations, first.dtype, role, epilogue};
      if (i + 1 < stacks.size()) {
        shape.paired_outputs = stacks[i + 1].rows;
        shape.paired_weight = stacks[i + 1].dtype;
      }
      shapes.push_back(shape);
    }
  };
  for (const auto* linear : {&parts.predictor, &parts.qkv, &parts.queries}) {
    add(*linear, MatmulRole::kQkv, Epilogue::kStore);
  }
  add(parts.output_down, MatmulRole::kAttentionOutput, Epilogue::kStore);
  if (!parts.output_down.empty()) shapes.back().groups = parts.output_groups;
  add(parts.output, MatmulRole::kAttentionOutput, Epilogue::kStore);
  if (layer.mixture) {
    const TensorSpec& router = layer.mixture->router;
    shapes.push_back({static_cast<int>(router.rows()), static_cast<int>(router.columns()),
                      DType::kF32, weight_type(router.dtype), MatmulRole::kRouter});
  }
  if (!layer.mlp) return shapes;
  // A bias comes between the product and the activation.
  const Epilogue gated = layer.mlp->gate.bias ? Epilogue::kStore : Epilogue::kSwiGlu;
  add(parts.gate_up, MatmulRole::kGateUp, gated);
  add(parts.down, MatmulRole::kDown, Epilogue::kStore);
  return shapes;
}

}  // namespace

DecoderShapes matmul_shapes(const ModelSpec& spec, const Slice& slice, DType activations,
                            const WeightTypeRule& weight_type) {
  const TensorManifest manifest = manifest_of(spec);
  DecoderShapes shapes;
  for (const LayerTensors& layer : manifest.layers) {
    const BlockParts parts(spec, layer, slice);
    for (const MatmulShape& shape : shapes_of(layer, parts, activations, weight_type)) {
      if (std::ranges::count(shapes.blocks, shape) == 0) shapes.blocks.push_back(shape);
    }
  }
  const auto vocab = static_cast<int>(slice.layout.vocab[slice.rank].size());
  const DType head = weight_type(manifest.head.value_or(manifest.embedding).dtype);
  for (const Epilogue epilogue : {Epilogue::kStore, Epilogue::kNominate}) {
    shapes.head.push_back(
        {vocab, spec.hidden_size, DType::kF32, head, MatmulRole::kHead, epilogue});
  }
  return shapes;
}

std::vector<MatmulShape> layer_matmul_shapes(const ModelSpec& spec, const Slice& slice, int layer,
                                             DType activations, const WeightTypeRule& weight_type) {
  const TensorManifest manifest = manifest_of(spec);
  const LayerTensors& tensors = manifest.layers.at(layer);
  return shapes_of(tensors, BlockParts(spec, tensors, slice), activations, weight_type);
}

}  // namespace lockstep
