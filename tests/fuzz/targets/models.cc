#include "tests/fuzz/targets/models.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/checkpoint.h"
#include "checkpoint/config.h"
#include "checkpoint/fingerprint.h"
#include "checkpoint/model_limits.h"
#include "coordinator/text/tokenizer/detokenizer.h"
#include "kernels/plan/latent_shape.h"
#include "tests/fuzz/targets/input.h"

namespace lockstep::fuzz {
namespace {

void check_latent(const LatentSpec& latent, const ModelSpec& spec) {
  LS_CHECK(spec.kv_heads == 1 && latent.plain >= 1 && latent.query_rank >= 0);
  LS_CHECK(latent.latent >= 1 && latent.latent <= kMaxModelLatent);
  LS_CHECK(std::isfinite(latent.softmax_scale) && latent.softmax_scale > 0);
  LS_CHECK(spec.layers.front().indexes == latent.indexer.has_value());
  if (spec.predictor)
    LS_CHECK(spec.experts && spec.predictor->indexes == latent.indexer.has_value());
  if (!latent.indexer) return;
  LS_CHECK(latent.query_rank >= 1 && latent.indexer->head_dim >= latent.rotary);
  LS_CHECK(latent.indexer->selected >= 1 && latent.indexer->selected <= kMaxSelected);
}

void check_recurrent(const RecurrentSpec& sizes, const ModelSpec& spec) {
  LS_CHECK(spec.kv_heads == 1 && spec.heads >= 1 && spec.heads <= kMaxModelHeads);
  LS_CHECK(sizes.groups >= 1 && spec.heads % sizes.groups == 0);
  LS_CHECK(sizes.state <= kMaxModelState && sizes.state % 2 == 0);
  LS_CHECK(sizes.angles >= 1 && 2 * sizes.angles <= sizes.state);
  LS_CHECK(sizes.rank >= 1 && kMaxModelRank % sizes.rank == 0 && (sizes.mimo || sizes.rank == 1));
  LS_CHECK(sizes.chunk >= 1 && sizes.chunk <= kMaxModelChunk && std::isfinite(sizes.a_floor));
}

void check_pooled(const PooledSpec& sizes, const ModelSpec& spec) {
  LS_CHECK(spec.kv_heads == 1 && spec.heads % sizes.output_groups == 0 && spec.streams);
  LS_CHECK(sizes.rotary == 2 * std::ssize(sizes.rope.inverse_frequencies));
  for (const float frequency : sizes.rope.inverse_frequencies) LS_CHECK(std::isfinite(frequency));
  for (const LayerSpec& layer : spec.layers) {
    LS_CHECK(layer.window >= 1 && layer.pooling >= 0 && layer.pooling <= kMaxModelPooling);
    LS_CHECK(!layer.indexes || (layer.pooling >= 1 && sizes.indexer.head_dim >= sizes.rotary));
  }
}

void check_spec(const ModelSpec& spec) {
  LS_CHECK(spec.vocab_size >= 1 && spec.vocab_size <= kMaxVocabulary);
  LS_CHECK(spec.hidden_size >= 1 && spec.hidden_size <= kMaxModelWidth);
  LS_CHECK(!spec.layers.empty() && std::ssize(spec.layers) <= kMaxLayers);
  LS_CHECK(spec.max_positions >= 1 && spec.max_positions <= kMaxModelPositions);
  LS_CHECK(spec.kv_heads >= 1 && spec.heads % spec.kv_heads == 0);
  for (const TokenId id : spec.eos_ids) LS_CHECK(id >= 0 && id < spec.vocab_size);
  LS_CHECK(spec.head_dim >= 1 && spec.head_dim <= kMaxModelHeadDim);
  if (spec.recurrent) return check_recurrent(*spec.recurrent, spec);
  const int64_t rotated = 2 * std::ssize(spec.rope.inverse_frequencies);
  const int most = spec.latent   ? spec.latent->rotary
                   : spec.pooled ? spec.pooled->rotary
                                 : spec.head_dim;
  const bool partial = spec.model_type.starts_with("minimax_m3");
  LS_CHECK(rotated >= 2 && (partial ? rotated <= most : rotated == most));
  LS_CHECK(spec.gating.limit > 0 && std::isfinite(spec.gating.sharpness));
  if (const auto& blocks = spec.key_blocks) {
    LS_CHECK(blocks->head_dim >= rotated && blocks->block >= 1 &&
             blocks->local <= blocks->selected);
  }
  if (spec.pooled) check_pooled(*spec.pooled, spec);
  if (spec.latent) check_latent(*spec.latent, spec);
  LS_CHECK(std::isfinite(spec.norm_epsilon) && std::isfinite(spec.rope.amplitude));
  for (const float frequency : spec.rope.inverse_frequencies) LS_CHECK(std::isfinite(frequency));
  for (const LayerSpec& layer : spec.layers) {
    LS_CHECK(layer.routed ? spec.experts.has_value() : spec.intermediate_size >= 1);
  }
  if (!spec.experts) return;
  const RoutingRule& rule = spec.experts->routing;
  LS_CHECK(rule.chosen >= 1 && rule.chosen <= rule.experts && rule.experts % rule.groups == 0);
}

void check_rows(const Checkpoint& checkpoint, const TensorSpec& tensor) {
  const int64_t rows = tensor.rows();
  const int64_t row_bytes = bytes_of(checkpoint.dtype(tensor), tensor.columns());
  // They start different, so a byte that a read leaves unwritten shows.
  std::vector<std::byte> all(rows * row_bytes, std::byte{1});
  std::vector<std::byte> last(row_bytes, std::byte{2});
  LS_CHECK(checkpoint.read_rows(tensor, {0, rows}, all).has_value());
  LS_CHECK(checkpoint.read_rows(tensor, {rows - 1, rows}, last).has_value());
  LS_CHECK(std::equal(last.begin(), last.end(), all.end() - row_bytes));
}

// A checkpoint that opens with its predictor has the same fingerprint as without.
void check_predictor(const std::filesystem::path& model, const ModelSpec& spec,
                     const Checkpoint& plain) {
  const Result<ModelSpec> drafting = with_speculation(spec, Speculation::kMtp);
  if (refused(drafting)) return;
  const auto checkpoint = open_checkpoint(model, *drafting);
  if (refused(checkpoint)) return;
  for (const TensorSpec& tensor : manifest_of(*drafting).all()) check_rows(**checkpoint, tensor);
  const std::string both = must(fingerprint_of(*drafting, checkpoint->get()));
  LS_CHECK(answering_part(both) == must(fingerprint_of(spec, &plain)));
}

void check_decoding(const Tokenizer& tokenizer, std::span<const TokenId> ids, bool skip_special) {
  const DecodeOptions options{.skip_special = skip_special};
  const std::span<const TokenId> prompt = ids.first(ids.size() / 2);
  Detokenizer whole(tokenizer, {}, options);
  Detokenizer resumed(tokenizer, prompt, options);
  for (size_t i = 0; i < ids.size(); ++i) {
    const std::string piece = whole.push(ids[i]);
    LS_CHECK(is_utf8(piece));
    if (i >= prompt.size()) LS_CHECK(resumed.push(ids[i]) == piece);
  }
  LS_CHECK(is_utf8(whole.flush()));
}

}  // namespace

TensorPlaces usual_places(const ModelSpec& spec) {
  const TensorManifest manifest = manifest_of(spec);
  TensorPlaces places;
  for (const TensorSpec& each : manifest.all()) {
    places[each.name] = TensorPlace::whole(each, each.name);
  }
  shape_flat_matrices(spec, manifest, places);
  return places;
}

bool check_model(const std::filesystem::path& model) {
  const Result<ModelSpec> spec = read_model_spec(model);
  if (refused(spec)) return false;
  check_spec(*spec);
  const auto checkpoint = open_checkpoint(model, *spec);
  if (refused(checkpoint)) return false;
  for (const TensorSpec& tensor : manifest_of(*spec).all()) check_rows(**checkpoint, tensor);
  check_predictor(model, *spec, **checkpoint);
  return true;
}

void check_tokenizer(const Tokenizer& tokenizer, std::string_view text) {
  if (!is_utf8(text)) LS_CHECK(refused(tokenizer.encode(text)));
  if (const auto ids = tokenizer.encode(only_utf8(text)); !refused(ids)) {
    for (const TokenId id : *ids) LS_CHECK(id >= 0 && id < tokenizer.vocab_size());
    check_decoding(tokenizer, *ids, false);
  }
  // The bytes as ids, some of which name no token.
  std::vector<TokenId> ids;
  for (const char byte : text)
    ids.push_back(static_cast<uint8_t>(byte) % (tokenizer.vocab_size() + 2));
  check_decoding(tokenizer, ids, text.size() % 2 == 0);
}

}  // namespace lockstep::fuzz
