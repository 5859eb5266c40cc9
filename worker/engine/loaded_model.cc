#include "worker/engine/loaded_model.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/engine_sizes.h"
#include "checkpoint/cache_type.h"
#include "checkpoint/gpu_rope.h"
#include "checkpoint/mixer_scratch.h"
#include "worker/model/part_slice.h"
#include "worker/model/workloads.h"

namespace lockstep {
namespace {

Status check_support(const LoadedModel& model, const Backend& backend) {
  const EngineOptions& options = model.options;
  LS_TRY(check_cache_type(model.spec, options.kv_cache_dtype));
  const CacheLayout& layout = model.cache_layout;
  if (layout.latent) LS_TRY(backend.supports_latent(*layout.latent));
  if (layout.key_blocks) LS_TRY(backend.supports_key_blocks(*layout.key_blocks));
  for (const PooledShape& shape : layout.pooled) LS_TRY(backend.supports_pooled(shape));
  if (layout.streams) LS_TRY(backend.supports_streams(*layout.streams));
  if (const auto& recurrent = layout.recurrent) {
    LS_TRY(backend.supports_recurrent(*recurrent));
    if (model.max_tokens < recurrent->chunk) {
      return invalid("--max-num-batched-tokens must be at least the model's chunk_size, {}; got {}",
                     recurrent->chunk, model.max_tokens);
    }
  }
  const DType cache = options.kv_cache_dtype.value_or(backend.traits().activations);
  for (size_t group = 0; group < layout.groups.size(); ++group) {
    if (layout.access[group].planned) LS_TRY(backend.supports_cache(layout.groups[group], cache));
  }
  if (backend.traits().asynchronous) LS_TRY(check_gpu_rope(model.spec));
  if (!model.spec.experts) return {};
  LS_TRY(backend.supports_expert_inputs(model.spec.hidden_size));
  return backend.supports_expert_inputs(model.spec.experts->intermediate_size);
}

}  // namespace

int64_t LoadedModel::largest_exchange_bytes(DType activations) const {
  int64_t widest = std::max<int64_t>(
      {spec.hidden_size, spec.intermediate_size, mixed_columns(spec, {0, spec.heads}).end});
  if (spec.experts) {
    // A token has a row for each of its experts.
    const int64_t row = std::max(spec.hidden_size, spec.experts->intermediate_size);
    widest = std::max<int64_t>(
        {widest, spec.experts->shared_intermediate_size, row * spec.experts->routing.chosen});
  }
  return std::max(max_tokens * widest * size_of(activations),
                  int64_t{logit_rows} * spec.vocab_size * size_of(DType::kF32));
}

Result<LoadedModel> load_model(const ModelSpec& spec, WeightSource& source,
                               const EngineOptions& options, Backend& backend,
                               const ModelPart& part) {
  if (options.max_model_len > spec.max_positions) {
    return invalid("--max-model-len is {}; the model's limit is {}", *options.max_model_len,
                   spec.max_positions);
  }
  LS_CHECK(predicts(spec) == (options.speculation == Speculation::kMtp));
  const BackendTraits traits = backend.traits();
  LoadedModel model{.spec = spec, .options = options, .memory = std::make_unique<Arena>(backend)};
  model.max_tokens = step_tokens(options, traits.asynchronous);
  model.logit_rows = logit_rows(options, traits.asynchronous);
  LS_ASSIGN(const ReplicaLayout layout, split_replica(spec, part.parallelism, part.shares));
  model.slice = slice_of(spec, layout, part.parallelism, part.rank, options.numerics);
  model.cache_layout = declare_caches(spec, model.slice.layout, model.slice.rank);
  LS_TRY(check_support(model, backend));

  // Before the weights, while there is memory to try things in.
  const auto weight_type = [&](DType stored) { return backend.weight_type(stored); };
  const DecoderShapes shapes = matmul_shapes(spec, model.slice, traits.activations, weight_type);
  model.matmuls = workloads_of(shapes, model.max_tokens, model.logit_rows);
  LS_TRY(backend.prepare(model.matmuls, policy_of(options)));

  auto weights = load_weights(spec, model.slice, source, backend, *model.memory);
  if (!weights && weights.error().code == ErrorCode::kExhausted) {
    return within(fmt::format("the weights do not fit, after {}", ByteSize{model.memory->bytes()}),
                  weights.error());
  }
  LS_ASSIGN(model.weights, std::move(weights));
  return model;
}

}  // namespace lockstep
