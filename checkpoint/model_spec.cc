#include "checkpoint/model_spec.h"

#include <algorithm>

#include "base/check.h"
#include "checkpoint/predictor_layers.h"
#include "checkpoint/quantizable.h"

namespace lockstep {

bool has_blocked_weights(const ModelSpec& spec) {
  return std::ranges::any_of(spec.matrix_types,
                             [](const auto& entry) { return is_blocked(entry.second); });
}

Result<ModelSpec> with_speculation(ModelSpec spec, Speculation speculation) {
  if (speculation != Speculation::kMtp || predicts(spec)) return spec;
  if (!spec.predictor) {
    return invalid(
        "--speculative mtp needs a multi-token-prediction layer, and this {} model has none that "
        "can be served; --speculative ngram works with every model",
        spec.model_type);
  }
  spec.layers.push_back(*spec.predictor);
  return spec;
}

Result<ModelSpec> with_options(ModelSpec spec, const EngineOptions& options) {
  if (spec.recurrent) spec.recurrent->softplus_decay = options.softplus_decay;
  return with_speculation(std::move(spec), options.speculation);
}

Result<ModelSpec> with_quantization(ModelSpec spec, std::optional<DType> type) {
  if (!type) return spec;
  LS_CHECK(type == DType::kQ8_0 || type == DType::kFP8);
  for (const auto& [name, stored] : spec.matrix_types) {
    if (!is_blocked(stored) || stored == *type) continue;
    return invalid("--quantization {} needs unquantised weights, but {} is already {}",
                   name_of(*type), name, name_of(stored));
  }
  // What a quantised model leaves in floats, its maker left so on purpose. The predictor has no
  // say, or --speculative would change answers.
  if (std::ranges::any_of(spec.matrix_types, [&](const auto& entry) {
        return is_blocked(entry.second) && !is_of_predictor(spec, entry.first);
      })) {
    return spec;
  }
  for (const TensorSpec& tensor : quantizable_matrices(spec)) {
    const bool fits = type == DType::kFP8
                          ? tensor.name != kEmbeddingName && tensor.name != kHeadName
                          : tensor.columns() % format_of(*type).values == 0;
    if (fits) spec.matrix_types[tensor.name] = *type;
  }
  return spec;
}

}  // namespace lockstep
