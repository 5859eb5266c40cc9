#include "checkpoint/fingerprint.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <vector>

#include "checkpoint/predictor_layers.h"

namespace lockstep {
namespace {

std::string describe(const ModelSpec& spec) {
  std::string text = fmt::format(
      "{} {} {} {} {} {} {}", spec.heads, spec.kv_heads, spec.max_positions, spec.norm_epsilon,
      name_of(spec.dtype), spec.rope.amplitude, fmt::join(spec.rope.inverse_frequencies, " "));
  for (const LayerSpec& layer : spec.layers) {
    if (!layer.predicts) text += fmt::format(" {}", layer.window);
  }
  if (const auto& latent = spec.latent) {
    text +=
        fmt::format(" {} {} {}", latent->interleaved, latent->softmax_scale, latent->norm_epsilon);
    if (const auto& indexer = latent->indexer) {
      text += fmt::format(" {} {}", indexer->selected, indexer->interleaved);
    }
  }
  if (const auto& mixer = spec.recurrent) {
    text += fmt::format(" {} {} {} {} {} {}", mixer->groups, mixer->angles, mixer->chunk,
                        mixer->softplus_decay, mixer->a_floor, mixer->norm_epsilon);
  }
  if (const auto& blocks = spec.key_blocks) {
    text += fmt::format(" {} {} {}", blocks->block, blocks->selected, blocks->local);
  }
  if (const auto& pooled = spec.pooled) {
    text += fmt::format(" {} {} {}", pooled->indexer.selected, pooled->rope.amplitude,
                        fmt::join(pooled->rope.inverse_frequencies, " "));
  }
  if (spec.streams) text += fmt::format(" {} {}", spec.streams->iterations, spec.streams->epsilon);
  if (spec.gating != Gating{} || spec.norm_offset != 0) {
    text += fmt::format(" {} {} {} {}", spec.gating.limit, spec.gating.sharpness,
                        spec.gating.up_offset, spec.norm_offset);
  }
  if (!spec.experts) return text;
  // The tensors' names and shapes say the rest.
  const RoutingRule& rule = spec.experts->routing;
  return fmt::format("{} {} {} {} {} {} {}", text, rule.chosen, fmt::underlying(rule.scoring),
                     rule.normalize, rule.scale, rule.groups, rule.chosen_groups);
}

std::vector<Range> sampled_rows(const TensorSpec& tensor) {
  const int64_t rows = tensor.rows();
  if (tensor.shape.size() == 1) return {{0, rows}};
  return {{0, 1}, {rows / 2, rows / 2 + 1}, {rows - 1, rows}};
}

}  // namespace

Result<std::string> fingerprint_of(const ModelSpec& spec, const Checkpoint* checkpoint) {
  uint64_t model = 0;
  uint64_t predictor = 0;
  const auto absorb = [](uint64_t& hash, const auto& bytes) {
    hash = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash);
  };
  absorb(model, describe(spec));
  for (const TensorSpec& tensor : manifest_of(spec).all()) {
    uint64_t& hash = is_of_predictor(spec, tensor.name) ? predictor : model;
    absorb(hash, fmt::format("{} {} {}", tensor.name, fmt::join(tensor.shape, " "),
                             name_of(tensor.dtype)));
    if (!checkpoint) continue;
    for (const Range& rows : sampled_rows(tensor)) {
      std::vector<std::byte> bytes(rows.size() *
                                   bytes_of(checkpoint->dtype(tensor), tensor.columns()));
      LS_TRY(checkpoint->read_rows(tensor, rows, bytes));
      absorb(hash, bytes);
    }
  }
  for (int layer = 0; checkpoint && layer < std::ssize(spec.layers); ++layer) {
    const CacheScales scales = checkpoint->cache_scales(layer);
    absorb(spec.layers[layer].predicts ? predictor : model,
           fmt::format("{} {}", scales.key, scales.value));
  }
  if (!predicts(spec)) return fmt::format("{:016x}", model);
  return fmt::format("{:016x}+{:016x}", model, predictor);
}

}  // namespace lockstep
