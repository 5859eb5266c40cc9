#include "checkpoint/fingerprint.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <vector>

namespace lockstep {
namespace {

std::string describe(const ModelSpec& spec) {
  std::string text = fmt::format(
      "{} {} {} {} {} {} {}", spec.heads, spec.kv_heads, spec.max_positions, spec.norm_epsilon,
      name_of(spec.dtype), spec.rope.amplitude, fmt::join(spec.rope.inverse_frequencies, " "));
  for (const LayerSpec& layer : spec.layers) text += fmt::format(" {}", layer.window);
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
  uint64_t hash = 0;
  const auto absorb = [&](const auto& bytes) {
    hash = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash);
  };
  absorb(describe(spec));
  for (const TensorSpec& tensor : manifest_of(spec).all()) {
    absorb(
        fmt::format("{} {} {}", tensor.name, fmt::join(tensor.shape, " "), name_of(tensor.dtype)));
    if (!checkpoint) continue;
    for (const Range& rows : sampled_rows(tensor)) {
      std::vector<std::byte> bytes(rows.size() *
                                   bytes_of(checkpoint->dtype(tensor), tensor.columns()));
      LS_TRY(checkpoint->read_rows(tensor, rows, bytes));
      absorb(bytes);
    }
  }
  for (int layer = 0; checkpoint && layer < std::ssize(spec.layers); ++layer) {
    const CacheScales scales = checkpoint->cache_scales(layer);
    absorb(fmt::format("{} {}", scales.key, scales.value));
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace lockstep
