#include "worker/engine/loaded_model.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/engine_sizes.h"
#include "worker/model/workloads.h"

namespace lockstep {

int64_t LoadedModel::largest_exchange_bytes(DType activations) const {
  const int64_t widest =
      std::max({spec.hidden_size, spec.intermediate_size, spec.heads * spec.head_dim});
  return std::max(max_tokens * widest * size_of(activations),
                  int64_t{logit_rows} * spec.vocab_size * size_of(DType::kF32));
}

Result<LoadedModel> load_model(const ModelSpec& spec, WeightSource& source,
                               const EngineOptions& options, Backend& backend, Shard shard,
                               std::span<const int> shares) {
  if (options.max_model_len > spec.max_positions) {
    return invalid("--max-model-len is {}; the model's limit is {}", *options.max_model_len,
                   spec.max_positions);
  }
  const BackendTraits traits = backend.traits();
  LoadedModel model{.spec = spec, .options = options, .memory = std::make_unique<Arena>(backend)};
  model.max_tokens = step_tokens(options, traits.asynchronous);
  model.logit_rows = logit_rows(options, traits.asynchronous);
  model.slice.rank = shard.rank;
  model.slice.split = split_for(spec, options.numerics);
  LS_ASSIGN(model.slice.layout, split_model(spec, shard.ranks, shares));
  model.cache_layout = declare_caches(spec, model.slice.layout, shard.rank);
  for (const AttentionShape& shape : model.cache_layout.groups) {
    LS_TRY(backend.supports_cache(shape, options.kv_cache_dtype.value_or(traits.activations)));
  }

  // Before the weights, while there is memory to try things in.
  const auto weight_type = [&](DType stored) { return backend.weight_type(stored); };
  const DecoderShapes shapes = matmul_shapes(spec, model.slice, traits.activations, weight_type);
  LS_TRY(backend.prepare(workloads_of(shapes, model.max_tokens, model.logit_rows),
                         policy_of(options)));

  auto weights = load_weights(spec, model.slice, source, backend, *model.memory);
  if (!weights && weights.error().code == ErrorCode::kExhausted) {
    return within(fmt::format("the weights do not fit, after {}", ByteSize{model.memory->bytes()}),
                  weights.error());
  }
  LS_ASSIGN(model.weights, std::move(weights));
  return model;
}

}  // namespace lockstep
