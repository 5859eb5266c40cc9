#include "worker/model/weights.h"

#include <algorithm>
#include <cmath>

#include "worker/model/weight_loader.h"

namespace lockstep {
namespace {

// Far less than the differences between scores, so that it favours no expert much.
constexpr DummyRange kCorrectionRange{.spread = 0.01f};
// Steps of about 0.001 to 0.1, as training starts with, so that states last for many tokens.
constexpr DummyRange kStepBiasRange{.centre = -4.5f, .spread = 2.3f};
constexpr DummyRange kMimoRange{.centre = 0.4f, .spread = 0.2f};

// Random attention averages its context, so each layer adds up to a variance of 1 that all tokens
// have in common. Unless the embedding has as much as all layers together, tokens soon look alike
// and choose the same few experts. A head could not share so large a matrix.
DummyRange embedding_range(const ModelSpec& spec, const TensorSpec& embedding) {
  if (!spec.experts || spec.tied_embeddings) return matrix_range(embedding);
  const auto layers = std::ranges::count(spec.layers, false, &LayerSpec::predicts);
  return {.spread = std::sqrt(3.0f * static_cast<float>(layers))};
}

class DecoderLoader : WeightLoader {
 public:
  DecoderLoader(const ModelSpec& spec, const Slice& slice, WeightSource& source, Backend& backend,
                Arena& arena)
      : WeightLoader(source, backend, arena, spec.norm_offset), spec_(spec), slice_(slice) {}

  Result<DecoderWeights> decoder() {
    const TensorManifest manifest = manifest_of(spec_);
    DecoderWeights weights;
    LS_ASSIGN(weights.embedding, rows_of(manifest.embedding, {0, spec_.vocab_size},
                                         embedding_range(spec_, manifest.embedding)));
    for (int i = 0; i < std::ssize(manifest.layers); ++i) {
      const LayerTensors& layer = manifest.layers[i];
      const BlockParts parts(spec_, layer, slice_);
      LS_ASSIGN(weights.blocks.emplace_back(), block(layer, parts, source().cache_scales(i)));
      if (layer.recurrent) {
        LS_ASSIGN(weights.blocks.back().attention.recurrent,
                  recurrent(*layer.recurrent, slice_.layout.heads[slice_.rank]));
      }
      if (layer.predictor) {
        LS_ASSIGN(weights.predictor, predictor(*layer.predictor, parts));
      }
      if (!layer.mixture) continue;
      LS_ASSIGN(weights.blocks.back().mixture, mixture(*layer.mixture, slice_.own_experts()));
    }
    LS_ASSIGN(weights.final_streams, streams(manifest.final_streams));
    LS_ASSIGN(weights.final_norm, norm(manifest.final_norm));
    const Range vocab = slice_.layout.vocab[slice_.rank];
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
  Result<BlockWeights> block(const LayerTensors& layer, const BlockParts& parts,
                             CacheScales scales) {
    BlockWeights block;
    LS_ASSIGN(block.attention_norm, norm(layer.attention_norm));
    LS_ASSIGN(block.attention.qkv, linear(parts.qkv));
    if (layer.qkv) {
      LS_ASSIGN(block.attention.query_norm, norm(layer.qkv->query_norm));
      LS_ASSIGN(block.attention.key_norm, norm(layer.qkv->key_norm));
      if (const auto& indexer = layer.qkv->indexer) {
        LS_ASSIGN(block.attention.index_query_norm, norm(indexer->query_norm));
        LS_ASSIGN(block.attention.index_key_norm, norm(indexer->key_norm));
      }
    } else if (layer.pooled) {
      LS_ASSIGN(block.attention.pooled, pooled(*layer.pooled, parts));
    } else if (layer.latent) {
      LS_ASSIGN(block.attention.latent, latent(*layer.latent, parts));
    }
    block.attention.key_scale = scales.key;
    block.attention.value_scale = scales.value;
    LS_ASSIGN(block.attention.output, linear(parts.output));
    LS_ASSIGN(block.mlp_norm, norm(layer.mlp_norm));
    LS_ASSIGN(block.attention_streams, streams(layer.attention_streams));
    LS_ASSIGN(block.mlp_streams, streams(layer.mlp_streams));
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
    LS_ASSIGN(weights.queries, linear(parts.queries));
    LS_ASSIGN(const LinearWeights up, linear(parts.latent_up));
    weights.up = up.matrices.front();
    if (!tensors.indexer) return weights;
    LS_ASSIGN(weights.index_norm, norm(tensors.indexer->key_norm));
    LS_ASSIGN(weights.index_bias, floats(tensors.indexer->key_bias, kBiasRange));
    return weights;
  }

  Result<PooledWeights> pooled(const PooledTensors& tensors, const BlockParts& parts) {
    PooledWeights weights;
    LS_ASSIGN(weights.query_norm, norm(tensors.query_norm));
    LS_ASSIGN(weights.queries, linear(parts.queries));
    LS_ASSIGN(weights.row_norm, norm(tensors.row_norm));
    LS_ASSIGN(weights.sinks, floats(tensors.sinks, slice_.layout.heads[slice_.rank], kBiasRange));
    LS_ASSIGN(const LinearWeights down, linear(parts.output_down));
    weights.output_down = down.matrices.front();
    if (is_blocked(weights.output_down.dtype) && parts.output_groups > 1) {
      const int rank = spec_.pooled.value().output_rank;
      if (const int tile = tile_rows(weights.output_down.dtype); rank % tile != 0) {
        return invalid("o_lora_rank is {}; quantised weights need a multiple of {}", rank, tile);
      }
    }
    if (tensors.pool) {
      LS_ASSIGN(weights.pool, pool(*tensors.pool));
    }
    if (tensors.indexer) {
      LS_ASSIGN(weights.index_pool, pool(tensors.indexer->pool));
    }
    return weights;
  }

  Result<PoolWeights> pool(const PoolTensors& tensors) {
    PoolWeights weights;
    LS_ASSIGN(weights.position_bias, floats(tensors.position_bias, kBiasRange));
    LS_ASSIGN(weights.norm, norm(tensors.norm));
    return weights;
  }

  Result<StreamWeights> streams(const std::optional<StreamTensors>& tensors) {
    StreamWeights weights;
    if (!tensors) return weights;
    const int64_t inputs = tensors->projection.rows() / tensors->bias.rows();
    LS_ASSIGN(weights.projection, floats(tensors->projection, preserving_range(inputs)));
    LS_ASSIGN(weights.bias, floats(tensors->bias, kBiasRange));
    LS_ASSIGN(weights.scales, floats(tensors->scales, kNormRange));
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
    if (tensors.table) {
      LS_ASSIGN(weights.table, expert_table(*tensors.table, spec_.experts.value().routing));
    }
    LS_ASSIGN(weights.gate, experts(tensors.gate, shard.experts, shard.intermediate));
    LS_ASSIGN(weights.up, experts(tensors.up, shard.experts, shard.intermediate));
    LS_ASSIGN(weights.down, experts(tensors.down, shard.experts, shard.hidden));
    return weights;
  }

  const ModelSpec& spec_;
  const Slice& slice_;
};

}  // namespace

Result<DecoderWeights> load_weights(const ModelSpec& spec, const Slice& slice, WeightSource& source,
                                    Backend& backend, Arena& arena) {
  Result<DecoderWeights> weights = DecoderLoader(spec, slice, source, backend, arena).decoder();
  const Status finished = source.finish();
  if (weights) LS_TRY(finished);
  return weights;
}

}  // namespace lockstep
