#include "worker/model/weights.h"

#include <span>

namespace lockstep {
namespace {

using Use = WeightSource::Use;

struct LinearPart {
  const LinearTensors& tensors;
  Range rows;
  Range columns{0, tensors.weight.columns()};
};

// The one place that says which parts of which tensors a rank stacks.
struct BlockParts {
  BlockParts(const LayerTensors& layer, const Slice& slice, int head_dim) {
    const Range heads = slice.layout.heads[slice.rank].scaled(head_dim);
    const Range kv_heads = slice.layout.kv_heads[slice.rank].scaled(head_dim);
    const Range intermediate = slice.layout.intermediate[slice.rank];
    const auto closing = [&](const LinearTensors& tensors, Range inputs) {
      return slice.split == Split::kOutputs
                 ? LinearPart{tensors, slice.layout.hidden[slice.rank]}
                 : LinearPart{tensors, {0, tensors.weight.rows()}, inputs};
    };
    qkv = std::vector<LinearPart>{
        {layer.query, heads}, {layer.key, kv_heads}, {layer.value, kv_heads}};
    output.push_back(closing(layer.output, heads));
    gate_up = std::vector<LinearPart>{{layer.gate, intermediate}, {layer.up, intermediate}};
    down.push_back(closing(layer.down, intermediate));
  }

  std::vector<LinearPart> qkv, output, gate_up, down;
};

MatmulShape shape_of(std::span<const LinearPart> parts, DType out = {}) {
  MatmulShape shape{.inputs = static_cast<int>(parts[0].columns.size()), .out = out};
  for (const LinearPart& part : parts) shape.outputs += static_cast<int>(part.rows.size());
  return shape;
}

class Loader {
 public:
  Loader(WeightSource& source, Backend& backend, Arena& arena)
      : source_(source), backend_(backend), arena_(arena) {}

  Result<LinearWeights> linear(std::span<const LinearPart> parts) {
    const MatmulShape shape = shape_of(parts);
    const bool biased = parts[0].tensors.bias.has_value();
    LS_ASSIGN(const Tensor matrix, arena_.dense(held_type(parts), shape.outputs, shape.inputs));
    LS_ASSIGN(const Tensor bias, arena_.dense(DType::kF32, biased ? shape.outputs : 0, 1));
    Range place;
    for (const auto& [tensors, rows, columns] : parts) {
      place = {place.end, place.end + rows.size()};
      LS_TRY(source_.read(tensors.weight, Use::kMatrix, {rows.begin, columns.begin},
                          matrix.slice_rows(place)));
      if (biased)
        LS_TRY(source_.read(*tensors.bias, Use::kBias, {rows.begin}, bias.slice_rows(place)));
    }
    return LinearWeights{matrix, bias.row<float>(0)};
  }

  Result<LinearWeights> linear(const TensorSpec& matrix, Range rows) {
    const LinearTensors tensors{.weight = matrix};
    const LinearPart part{tensors, rows};
    return linear({&part, 1});
  }

  Result<const float*> norm(const std::optional<TensorSpec>& tensor) {
    if (!tensor) return nullptr;
    LS_ASSIGN(const Tensor out, arena_.dense(DType::kF32, static_cast<int>(tensor->rows()), 1));
    LS_TRY(source_.read(*tensor, Use::kNorm, {}, out));
    return out.row<float>(0);
  }

  Result<BlockWeights> block(const LayerTensors& layer, const BlockParts& parts) {
    BlockWeights block;
    LS_ASSIGN(block.attention_norm, norm(layer.attention_norm));
    LS_ASSIGN(block.attention.qkv, linear(parts.qkv));
    LS_ASSIGN(block.attention.query_norm, norm(layer.query_norm));
    LS_ASSIGN(block.attention.key_norm, norm(layer.key_norm));
    LS_ASSIGN(block.attention.output, linear(parts.output));
    LS_ASSIGN(block.mlp_norm, norm(layer.mlp_norm));
    LS_ASSIGN(block.mlp.gate_up, linear(parts.gate_up));
    LS_ASSIGN(block.mlp.down, linear(parts.down));
    return block;
  }

 private:
  // Parts stored in different types meet in the one that holds them all.
  DType held_type(std::span<const LinearPart> parts) const {
    DType stored = source_.dtype(parts[0].tensors.weight);
    for (const LinearPart& part : parts) {
      if (source_.dtype(part.tensors.weight) != stored) stored = DType::kF32;
    }
    return backend_.weight_type(stored);
  }

  WeightSource& source_;
  Backend& backend_;
  Arena& arena_;
};

}  // namespace

Result<DecoderWeights> load_weights(const ModelSpec& spec, const Slice& slice, WeightSource& source,
                                    Backend& backend, Arena& arena) {
  const TensorManifest manifest = manifest_of(spec);
  Loader loader(source, backend, arena);
  DecoderWeights weights;
  LS_ASSIGN(const LinearWeights embedding, loader.linear(manifest.embedding, {0, spec.vocab_size}));
  weights.embedding = embedding.matrix;
  for (const LayerTensors& layer : manifest.layers) {
    LS_ASSIGN(weights.blocks.emplace_back(),
              loader.block(layer, BlockParts(layer, slice, spec.head_dim)));
  }
  LS_ASSIGN(weights.final_norm, loader.norm(manifest.final_norm));
  if (manifest.head) {
    LS_ASSIGN(weights.head, loader.linear(*manifest.head, slice.layout.vocab[slice.rank]));
  } else {
    weights.head.matrix = weights.embedding.slice_rows(slice.layout.vocab[slice.rank]);
  }
  LS_TRY(backend.finish());
  return weights;
}

DecoderShapes matmul_shapes(const ModelSpec& spec, const Slice& slice, DType activations) {
  const TensorManifest manifest = manifest_of(spec);
  const BlockParts parts(manifest.layers[0], slice, spec.head_dim);
  return {{shape_of(parts.qkv, activations), shape_of(parts.output, activations),
           shape_of(parts.gate_up, activations), shape_of(parts.down, activations)},
          {static_cast<int>(slice.layout.vocab[slice.rank].size()), spec.hidden_size, DType::kF32}};
}

}  // namespace lockstep
