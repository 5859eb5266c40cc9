#include "worker/model/weights.h"

#include <algorithm>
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

// Neighbouring parts that are held in one type, and so in one matrix.
struct Stack {
  DType dtype = DType::kF32;
  int rows = 0;
  int columns = 0;
  std::vector<LinearPart> parts;
};

std::vector<Stack> stacks_of(std::span<const LinearPart> parts, const WeightTypeRule& weight_type) {
  std::vector<Stack> stacks;
  for (const LinearPart& part : parts) {
    const DType held = weight_type(part.tensors.weight.dtype);
    if (stacks.empty() || stacks.back().dtype != held) {
      stacks.push_back({.dtype = held, .columns = static_cast<int>(part.columns.size())});
    }
    stacks.back().rows += static_cast<int>(part.rows.size());
    stacks.back().parts.push_back(part);
  }
  return stacks;
}

class Loader {
 public:
  Loader(WeightSource& source, Backend& backend, Arena& arena)
      : source_(source), backend_(backend), arena_(arena) {}

  Result<DecoderWeights> decoder(const ModelSpec& spec, const Slice& slice) {
    const TensorManifest manifest = manifest_of(spec);
    DecoderWeights weights;
    LS_ASSIGN(weights.embedding, rows_of(manifest.embedding, {0, spec.vocab_size}));
    for (int i = 0; i < std::ssize(manifest.layers); ++i) {
      const LayerTensors& layer = manifest.layers[i];
      LS_ASSIGN(weights.blocks.emplace_back(),
                block(layer, BlockParts(layer, slice, spec.head_dim), source_.cache_scales(i)));
    }
    LS_ASSIGN(weights.final_norm, norm(manifest.final_norm));
    const Range vocab = slice.layout.vocab[slice.rank];
    ConstTensor& head = weights.head.matrices.emplace_back();
    if (!manifest.head && can_cut(weights.embedding, vocab)) {
      head = weights.embedding.slice_rows(vocab);
    } else {
      LS_ASSIGN(head, rows_of(manifest.head.value_or(manifest.embedding), vocab));
    }
    return weights;
  }

 private:
  bool can_cut(const ConstTensor& matrix, Range rows) const {
    const int tile = is_blocked(matrix.dtype) ? backend_.traits().block_tile.rows : 1;
    return rows.begin % tile == 0 && (rows.end % tile == 0 || rows.end == matrix.rows);
  }

  Result<BlockWeights> block(const LayerTensors& layer, const BlockParts& parts,
                             CacheScales scales) {
    BlockWeights block;
    LS_ASSIGN(block.attention_norm, norm(layer.attention_norm));
    LS_ASSIGN(block.attention.qkv, linear(parts.qkv));
    LS_ASSIGN(block.attention.query_norm, norm(layer.query_norm));
    LS_ASSIGN(block.attention.key_norm, norm(layer.key_norm));
    block.attention.key_scale = scales.key;
    block.attention.value_scale = scales.value;
    LS_ASSIGN(block.attention.output, linear(parts.output));
    LS_ASSIGN(block.mlp_norm, norm(layer.mlp_norm));
    LS_ASSIGN(block.mlp.gate_up, linear(parts.gate_up));
    LS_ASSIGN(block.mlp.down, linear(parts.down));
    return block;
  }

  Result<LinearWeights> linear(std::span<const LinearPart> parts) {
    LinearWeights weights;
    const auto weight_type = [this](DType stored) { return backend_.weight_type(stored); };
    for (const Stack& stack : stacks_of(parts, weight_type)) {
      LS_ASSIGN(weights.matrices.emplace_back(), matrix(stack));
    }
    LS_ASSIGN(weights.bias, bias(parts));
    return weights;
  }

  Result<ConstTensor> rows_of(const TensorSpec& tensor, Range rows) {
    const LinearTensors tensors{.weight = tensor};
    const LinearPart part{tensors, rows};
    LS_ASSIGN(const LinearWeights weights, linear({&part, 1}));
    return weights.matrices[0];
  }

  Result<ConstTensor> matrix(const Stack& stack) {
    LS_ASSIGN(const Tensor out, arena_.weight(stack.dtype, stack.rows, stack.columns));
    Range place;
    for (const auto& [tensors, rows, columns] : stack.parts) {
      LS_CHECK(!is_blocked(out.dtype) || out.columns == tensors.weight.columns());
      place = {place.end, place.end + rows.size()};
      LS_TRY(source_.read(tensors.weight, Use::kMatrix, {rows.begin, columns.begin}, out, place));
    }
    return ConstTensor(out);
  }

  Result<const float*> bias(std::span<const LinearPart> parts) {
    if (!parts[0].tensors.bias) return nullptr;
    int outputs = 0;
    for (const LinearPart& part : parts) outputs += static_cast<int>(part.rows.size());
    LS_ASSIGN(const Tensor out, arena_.weight(DType::kF32, outputs, 1));
    Range place;
    for (const LinearPart& part : parts) {
      place = {place.end, place.end + part.rows.size()};
      LS_TRY(source_.read(*part.tensors.bias, Use::kBias, {part.rows.begin}, out, place));
    }
    return out.row<float>(0);
  }

  Result<const float*> norm(const std::optional<TensorSpec>& tensor) {
    if (!tensor) return nullptr;
    LS_ASSIGN(const Tensor out, arena_.weight(DType::kF32, static_cast<int>(tensor->rows()), 1));
    LS_TRY(source_.read(*tensor, Use::kNorm, {}, out, {0, out.rows}));
    return out.row<float>(0);
  }

  WeightSource& source_;
  Backend& backend_;
  Arena& arena_;
};

std::vector<MatmulShape> shapes_of(const BlockParts& parts, DType activations,
                                   const WeightTypeRule& weight_type) {
  std::vector<MatmulShape> shapes;
  const auto add = [&](std::span<const LinearPart> linear, MatmulRole role, Epilogue epilogue) {
    const std::vector<Stack> stacks = stacks_of(linear, weight_type);
    for (size_t i = 0; i < stacks.size(); i += 2) {
      const Stack& first = stacks[i];
      MatmulShape shape{first.rows, first.columns, activations, first.dtype, role, epilogue};
      if (i + 1 < stacks.size()) {
        shape.paired_outputs = stacks[i + 1].rows;
        shape.paired_weight = stacks[i + 1].dtype;
      }
      shapes.push_back(shape);
    }
  };
  // A bias comes between the product and the activation.
  const Epilogue gated = parts.gate_up[0].tensors.bias ? Epilogue::kStore : Epilogue::kSwiGlu;
  add(parts.qkv, MatmulRole::kQkv, Epilogue::kStore);
  add(parts.output, MatmulRole::kAttentionOutput, Epilogue::kStore);
  add(parts.gate_up, MatmulRole::kGateUp, gated);
  add(parts.down, MatmulRole::kDown, Epilogue::kStore);
  return shapes;
}

}  // namespace

Result<DecoderWeights> load_weights(const ModelSpec& spec, const Slice& slice, WeightSource& source,
                                    Backend& backend, Arena& arena) {
  Result<DecoderWeights> weights = Loader(source, backend, arena).decoder(spec, slice);
  const Status finished = source.finish();
  if (weights) LS_TRY(finished);
  return weights;
}

DecoderShapes matmul_shapes(const ModelSpec& spec, const Slice& slice, DType activations,
                            const WeightTypeRule& weight_type) {
  const TensorManifest manifest = manifest_of(spec);
  DecoderShapes shapes;
  for (const LayerTensors& layer : manifest.layers) {
    const BlockParts parts(layer, slice, spec.head_dim);
    for (const MatmulShape& shape : shapes_of(parts, activations, weight_type)) {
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
  return shapes_of(BlockParts(manifest.layers.at(layer), slice, spec.head_dim), activations,
                   weight_type);
}

}  // namespace lockstep
