#include "checkpoint/model_spec.h"

#include <algorithm>

#include "base/check.h"
#include "checkpoint/cache_type.h"
#include "checkpoint/predictor_layers.h"
#include "checkpoint/quantizable.h"

namespace lockstep {
namespace {

Status check_recurrent_options(const ModelSpec& spec, const EngineOptions& options) {
  if (options.speculation != Speculation::kOff) {
    return invalid(
        "--speculative is not implemented for recurrent layers, which this {} model has: their "
        "state cannot take back a rejected draft",
        spec.model_type);
  }
  if (options.kv_cache_dtype) {
    return invalid(
        "--kv-cache-dtype fp8 needs a KV cache, and this {} model has a float32 state in its "
        "place; leave the flag out",
        spec.model_type);
  }
  if (const int chunk = spec.recurrent.value().chunk;
      options.max_num_batched_tokens.value_or(chunk) < chunk) {
    return invalid("--max-num-batched-tokens must be at least the model's chunk_size, {}; got {}",
                   chunk, *options.max_num_batched_tokens);
  }
  return {};
}

}  // namespace

bool has_blocked_weights(const ModelSpec& spec) {
  return std::ranges::any_of(spec.matrix_types,
                             [](const auto& entry) { return is_blocked(entry.second); });
}

Result<ModelSpec> with_speculation(ModelSpec spec, Speculation speculation) {
  if (speculation != Speculation::kMtp || predicts(spec)) return spec;
  if (!spec.predictor) {
    return invalid(
        "--speculative mtp needs a multi-token-prediction layer, and this {} model has none that "
        "can be served; --speculative ngram needs none",
        spec.model_type);
  }
  spec.layers.push_back(*spec.predictor);
  return spec;
}

Result<ModelSpec> with_options(ModelSpec spec, const EngineOptions& options) {
  if (spec.recurrent) {
    LS_TRY(check_recurrent_options(spec, options));
    spec.recurrent->softplus_decay = options.softplus_decay;
  } else if (options.softplus_decay) {
    return invalid("--mamba-decay softplus is for Mamba-3, and this is a {} model",
                   spec.model_type);
  }
  LS_TRY(check_cache_type(spec, options.kv_cache_dtype));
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
