#include "checkpoint/predictor_layers.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep {
namespace {

constexpr const char* kOwnModules[] = {"eh_proj.", "enorm.", "hnorm.", "shared_head."};

std::string prefix_of(size_t layer) { return fmt::format("model.layers.{}.", layer); }

size_t first_predictor(const ModelSpec& spec) {
  return spec.layers.size() - (predicts(spec) ? 1 : 0);
}

bool stores_predictor(const StoredTensors& stored, size_t layer) {
  return std::ranges::any_of(kOwnModules, [&](const char* module) {
    return has_prefix(stored, prefix_of(layer) + module);
  });
}

void drop(StoredTensors& stored, const std::string& prefix) {
  auto next = stored.lower_bound(prefix);
  while (next != stored.end() && next->first.starts_with(prefix)) next = stored.erase(next);
}

}  // namespace

bool is_of_predictor(const ModelSpec& spec, std::string_view name) {
  return spec.predictor && name.starts_with(prefix_of(first_predictor(spec)));
}

Status drop_unused_predictors(StoredTensors& stored, const ModelSpec& spec,
                              const std::filesystem::path& folder) {
  if (!spec.latent) return {};
  if (predicts(spec)) {
    const std::string prefix = prefix_of(first_predictor(spec));
    if (!has_prefix(stored, prefix)) {
      return invalid(
          "--speculative mtp needs the multi-token-prediction layer, but {} has no tensor {}*; "
          "transformers drops that layer when it saves a model. --speculative ngram needs no "
          "weights",
          folder.string(), prefix);
    }
    drop(stored, prefix + "embed_tokens.");
    drop(stored, prefix + "shared_head.head.");
  }
  for (size_t layer = spec.layers.size(); stores_predictor(stored, layer); ++layer) {
    drop(stored, prefix_of(layer));
  }
  return {};
}

}  // namespace lockstep
