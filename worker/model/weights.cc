#include "worker/model/weights.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "worker/model/block_parts.h"

namespace lockstep {
namespace {

constexpr DummyRange kNormRange{.centre = 1, .spread = 0.1f};
constexpr DummyRange kBiasRange{.spread = 0.1f};
// Far less than the differences between scores, so that it favours no expert much.
constexpr DummyRange kCorrectionRange{.spread = 0.01f};
// Steps of about 0.001 to 0.1, as training starts with, so that states last for many tokens.
constexpr DummyRange kStepBiasRange{.centre = -4.5f, .spread = 2.3f};
constexpr DummyRange kMimoRange{.centre = 0.4f, .spread = 0.2f};

// A matrix of this spread keeps the variance of its input, so deep models stay finite.
DummyRange matrix_range(const TensorSpec& matrix) {
  return {.spread = std::sqrt(3.0f / static_cast<float>(matrix.columns()))};
}

// Random attention averages its context, so each layer adds up to a variance of 1 that all tokens
// have in common. Unless the embedding has as much as all layers together, tokens soon look alike
// and choose the same few experts. A head could not share so large a matrix.
DummyRange embedding_range(const ModelSpec& spec, const TensorSpec& embedding) {
  if (!spec.experts || spec.tied_embeddings) return matrix_range(embedding);
  const auto layers = std::ranges::count(spec.layers, false, &LayerSpec::predicts);
  return {.spread = std::sqrt(3.0f * static_cast<float>(layers))};
}

class Loader {
 public:
  Loader(WeightSource& source, Backend& backend, Arena& arena)
      : source_(source), backend_(backend), arena_(arena) {}

  Result<DecoderWeights> decoder(const ModelSpec& spec, const Slice& slice) {
    const TensorManifest manifest = manifest_of(spec);
    DecoderWeights weights;
    LS_ASSIGN(weights.embedding, rows_of(manifest.embedding, {0, spec.vocab_size},
                                         embedding_range(spec, manifest.embedding)));
    for (int i = 0; i < std::ssize(manifest.layers); ++i) {
      const LayerTensors& layer = manifest.layers[i];
      const BlockParts parts(spec, layer, slice);
      LS_ASSIGN(weights.blocks.emplace_back(), block(layer, parts, source_.cache_scales(i)));
      if (layer.recurrent) {
        LS_ASSIGN(weights.blocks.back().attention.recurrent,
                  recurrent(*layer.recurrent, slice.layout.heads[slice.rank]));
      }
      if (layer.predictor) {
        LS_ASSIGN(weights.predictor, predictor(*layer.predictor, parts));
      }
      if (!layer.mixture) continue;
      LS_ASSIGN(weights.blocks.back().mixture, mixture(*layer.mixture, slice.own_experts()));
    }
    LS_ASSIGN(weights.final_norm, norm(manifest.final_norm));
    const Range vocab = slice.layout.vocab[slice.rank];
    ConstTensor& head = weights.head.matrices.emplace_back();
    if (!manifest.head && can_cut(weights.embedding, vocab)) {
      head = weights.embedding.slice_rows(vocab);
    } else {
      const TensorSpec tensor = manifest.head.value_or(manifest.embedding);
      LS_ASSIGN(head, rows_of(tensor, vocab, matrix_range(tensor)));
    }
    return weights;
  }

 private:
  int tile_rows(DType held) const {
    return is_blocked(held) ? backend_.traits().block_tile.rows : 1;
  }

  bool can_cut(const ConstTensor& matrix, Range rows) const {
    const int tile = tile_rows(matrix.dtype);
    return rows.begin % tile == 0 && (rows.end % tile == 0 || rows.end == matrix.rows);
  }

  Result<BlockWeights> block(const LayerTensors& layer, const BlockParts& parts,
                             CacheScales scales) {
    BlockWeights block;
    LS_ASSIGN(block.attention_norm, norm(layer.attention_norm));
    LS_ASSIGN(block.attention.qkv, linear(parts.qkv));
    if (layer.qkv) {
      LS_ASSIGN(block.attention.query_norm, norm(layer.qkv->query_norm));
      LS_ASSIGN(block.attention.key_norm, norm(layer.qkv->key_norm));
    } else if (layer.latent) {
      LS_ASSIGN(block.attention.latent, latent(*layer.latent, parts));
    }
    block.attention.key_scale = scales.key;
    block.attention.value_scale = scales.value;
    LS_ASSIGN(block.attention.output, linear(parts.output));
    LS_ASSIGN(block.mlp_norm, norm(layer.mlp_norm));
    if (!layer.mlp) return block;
    MlpWeights mlp;
    LS_ASSIGN(mlp.gate_up, linear(parts.gate_up));
    LS_ASSIGN(mlp.down, linear(parts.down));
    block.mlp = std::move(mlp);
    return block;
  }

  Result<LatentWeights> latent(const LatentTensors& tensors, const BlockParts& parts) {
    LatentWeights weights;
    LS_ASSIGN(weights.latent_norm, norm(tensors.latent_norm));
    LS_ASSIGN(weights.query_norm, norm(tensors.query_norm));
    LS_ASSIGN(weights.queries, linear(parts.latent_queries));
    LS_ASSIGN(const LinearWeights up, linear(parts.latent_up));
    weights.up = up.matrices.front();
    if (!tensors.indexer) return weights;
    LS_ASSIGN(weights.index_norm, norm(tensors.indexer->key_norm));
    LS_ASSIGN(weights.index_bias, floats(tensors.indexer->key_bias, kBiasRange));
    return weights;
  }

  Result<RecurrentWeights> recurrent(const RecurrentTensors& tensors, Range heads) {
    const auto own = [&](const std::optional<TensorSpec>& tensor,
                         DummyRange dummy) -> Result<const float*> {
      if (!tensor) return nullptr;
      return floats(*tensor, heads.scaled(tensor->rows() / tensors.skip.rows()), dummy);
    };
    RecurrentWeights weights;
    LS_ASSIGN(weights.dt_bias, own(tensors.dt_bias, kStepBiasRange));
    LS_ASSIGN(weights.skip, own(tensors.skip, kNormRange));
    LS_ASSIGN(weights.b_norm, norm(tensors.b_norm));
    LS_ASSIGN(weights.c_norm, norm(tensors.c_norm));
    LS_ASSIGN(weights.b_bias, own(tensors.b_bias, kBiasRange));
    LS_ASSIGN(weights.c_bias, own(tensors.c_bias, kBiasRange));
    LS_ASSIGN(weights.mimo_x, own(tensors.mimo_x, kMimoRange));
    LS_ASSIGN(weights.mimo_z, own(tensors.mimo_z, kNormRange));
    LS_ASSIGN(weights.mimo_out, own(tensors.mimo_out, kMimoRange));
    LS_ASSIGN(weights.out_norm, own(tensors.out_norm, kNormRange));
    return weights;
  }

  Result<PredictorWeights> predictor(const PredictorTensors& tensors, const BlockParts& parts) {
    PredictorWeights weights;
    LS_ASSIGN(weights.embedding_norm, norm(tensors.embedding_norm));
    LS_ASSIGN(weights.hidden_norm, norm(tensors.hidden_norm));
    LS_ASSIGN(weights.projection, linear(parts.predictor));
    LS_ASSIGN(weights.final_norm, norm(tensors.final_norm));
    return weights;
  }

  Result<MixtureWeights> mixture(const MixtureTensors& tensors, const ExpertShard& shard) {
    const TensorSpec& router = tensors.router;
    MixtureWeights weights;
    LS_ASSIGN(weights.router, rows_of(router, {0, router.rows()}, matrix_range(router)));
    LS_ASSIGN(weights.correction_bias, floats(tensors.correction_bias, kCorrectionRange));
    LS_ASSIGN(weights.gate, experts(tensors.gate, shard.experts, shard.intermediate));
    LS_ASSIGN(weights.up, experts(tensors.up, shard.experts, shard.intermediate));
    LS_ASSIGN(weights.down, experts(tensors.down, shard.experts, shard.hidden));
    return weights;
  }

  Result<ExpertMatrix> experts(const TensorSpec& tensor, Range held, Range outputs) {
    const DType dtype = backend_.weight_type(tensor.dtype);
    const auto count = static_cast<int>(held.size());
    const auto rows = static_cast<int>(outputs.size());
    const int pitch = round_up(rows, tile_rows(dtype));
    LS_ASSIGN(const Tensor out,
              arena_.weight(dtype, count * pitch, static_cast<int>(tensor.columns())));
    // Whole matrices with no rows between them are one read.
    const int together = rows == tensor.expert_rows() && rows == pitch ? count : 1;
    for (int64_t i = 0; i < count; i += together) {
      const int64_t first_row = (held.begin + i) * tensor.expert_rows() + outputs.begin;
      const Range place{i * pitch, (i + together - 1) * pitch + rows};
      LS_TRY(source_.read(tensor, matrix_range(tensor), {first_row}, out, place));
    }
    return ExpertMatrix{out, rows, pitch};
  }

  Result<LinearWeights> linear(std::span<const LinearPart> parts) {
    LinearWeights weights;
    const auto weight_type = [this](DType stored) { return backend_.weight_type(stored); };
    for (const PartStack& stack : stacks_of(parts, weight_type)) {
      LS_ASSIGN(weights.matrices.emplace_back(), matrix(stack));
    }
    const auto has_bias = [](const LinearPart& part) { return part.tensors.bias.has_value(); };
    LS_CHECK(std::ranges::is_partitioned(parts, has_bias));
    const std::span biased = parts.first(std::ranges::count_if(parts, has_bias));
    for (const LinearPart& part : biased) weights.biased += static_cast<int>(part.rows.size());
    LS_ASSIGN(weights.bias, bias(biased, weights.biased));
    return weights;
  }

  Result<ConstTensor> rows_of(const TensorSpec& tensor, Range rows, DummyRange dummy) {
    LS_ASSIGN(const Tensor out,
              arena_.weight(backend_.weight_type(tensor.dtype), static_cast<int>(rows.size()),
                            static_cast<int>(tensor.columns())));
    LS_TRY(source_.read(tensor, dummy, {rows.begin}, out, {0, out.rows}));
    return ConstTensor(out);
  }

  Result<ConstTensor> matrix(const PartStack& stack) {
    LS_ASSIGN(const Tensor out, arena_.weight(stack.dtype, stack.rows, stack.columns));
    Range place;
    for (const auto& [tensors, rows, columns] : stack.parts) {
      LS_CHECK(!is_blocked(out.dtype) || out.columns == tensors.weight.columns());
      place = {place.end, place.end + rows.size()};
      LS_TRY(source_.read(tensors.weight, matrix_range(tensors.weight), {rows.begin, columns.begin},
                          out, place));
    }
    return ConstTensor(out);
  }

  Result<const float*> bias(std::span<const LinearPart> parts, int outputs) {
    if (parts.empty()) return nullptr;
    LS_ASSIGN(const Tensor out, arena_.weight(DType::kF32, outputs, 1));
    Range place;
    for (const LinearPart& part : parts) {
      place = {place.end, place.end + part.rows.size()};
      LS_TRY(source_.read(part.tensors.bias.value(), kBiasRange, {part.rows.begin}, out, place));
    }
    return out.row<float>(0);
  }

  Result<const float*> norm(const std::optional<TensorSpec>& tensor) {
    return floats(tensor, kNormRange);
  }

  Result<const float*> floats(const std::optional<TensorSpec>& tensor, DummyRange dummy) {
    if (!tensor) return nullptr;
    return floats(*tensor, {0, tensor->rows()}, dummy);
  }

  Result<const float*> floats(const TensorSpec& tensor, Range rows, DummyRange dummy) {
    LS_ASSIGN(const Tensor out, arena_.weight(DType::kF32, static_cast<int>(rows.size()), 1));
    LS_TRY(source_.read(tensor, dummy, {rows.begin}, out, {0, out.rows}));
    return out.row<float>(0);
  }

  WeightSource& source_;
  Backend& backend_;
  Arena& arena_;
};

}  // namespace

Result<DecoderWeights> load_weights(const ModelSpec& spec, const Slice& slice, WeightSource& source,
                                    Backend& backend, Arena& arena) {
  Result<DecoderWeights> weights = Loader(source, backend, arena).decoder(spec, slice);
  const Status finished = source.finish();
  if (weights) LS_TRY(finished);
  return weights;
}

}  // namespace lockstep
