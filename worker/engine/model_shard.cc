#include "worker/engine/model_shard.h"

#include <limits>

#include "base/byte_size.h"
#include "base/engine_sizes.h"
#include "system/log.h"

namespace lockstep {
namespace {

// A GPU multiplies some dozens of tokens in the time that it reads the weights. Each further token
// of a mixture reads experts of its own, though, which are about half of a step's bytes.
int cheap_tokens(const ModelSpec& spec, bool gpu) { return gpu && !spec.experts ? 64 : 3; }

}  // namespace

ModelShard::ModelShard(const LoadedModel& model, Backend& backend, Communicators communicators)
    : model_(model),
      backend_(backend),
      scratch_(backend),
      caches_(backend),
      host_(backend, Arena::Place::kHost),
      meter_(model, cache_dtype(), communicators, !backend.traits().asynchronous),
      decoder_(model.spec, model.slice, model.weights, backend, meter_.links().communicators()) {}

ModelShard::~ModelShard() { (void)backend_.finish(); }

Result<std::unique_ptr<ModelShard>> ModelShard::start(const LoadedModel& model, Backend& backend,
                                                      Communicators communicators,
                                                      const Agree& agree) {
  std::unique_ptr<ModelShard> shard(new ModelShard(model, backend, communicators));
  const int context = model.options.max_model_len.value_or(model.spec.max_positions);
  const Status reserved = shard->decoder_.reserve(
      {model.max_tokens, model.options.max_num_seqs, model.logit_rows, context}, shard->scratch_);
  if (!reserved && reserved.error().code == ErrorCode::kExhausted) {
    return within("no room for a step; lower --max-num-batched-tokens or --max-num-seqs",
                  reserved.error());
  }
  LS_TRY(reserved);
  LS_ASSIGN(shard->budget_, shard->size_caches());
  if (agree) {
    LS_ASSIGN(shard->budget_, agree(shard->budget_));
  }
  LS_TRY(shard->start_runner());
  return shard;
}

DType ModelShard::cache_dtype() const {
  return model_.options.kv_cache_dtype.value_or(backend_.traits().activations);
}

Result<CacheBudget> ModelShard::size_caches() const {
  const EngineOptions& options = model_.options;
  const CacheLayout& layout = model_.cache_layout;
  CacheDemand demand{.max_step_tokens = model_.max_tokens,
                     .model_limit = model_.spec.max_positions,
                     .max_model_len = options.max_model_len};
  for (int group = 0; const AttentionShape& shape : layout.groups) {
    demand.groups.push_back({shape.window, layout.page_bytes(group++, cache_dtype()),
                             std::numeric_limits<int>::max() / (shape.kv_heads * kPageTokens)});
  }
  if (!options.kv_cache_memory_bytes) {
    // A row of rotations, and a share of a page id in each sequence's tables.
    demand.position_bytes = 4 * (rotation_columns(model_.spec) +
                                 std::ssize(demand.groups) * options.max_num_seqs / kPageTokens);
  }

  LS_ASSIGN(const int64_t free, backend_.free_bytes());
  const DeviceUse use{.gpu = backend_.traits().asynchronous,
                      .parallelism = model_.slice.parallelism,
                      .total = backend_.device().memory_bytes,
                      .free = free,
                      .weights = model_.memory->bytes(),
                      .working = scratch_.bytes() + backend_.workspace_bytes()};
  const int64_t bytes = cache_allowance(use, options);
  const int context = options.max_model_len.value_or(demand.model_limit);
  auto budget = layout.recurrent ? divide_states(layout.state_bytes(), context, options, bytes)
                                 : divide_cache(demand, bytes);
  if (!budget) {
    return exhausted(
        "{}. Of {} on the device, weights take {} and scratch {}, and {} is free. The cache's size "
        "follows --kv-cache-memory-bytes, or on a GPU --gpu-memory-utilization",
        budget.error().message, ByteSize{use.total}, ByteSize{use.weights}, ByteSize{use.working},
        ByteSize{free});
  }
  if (!options.max_model_len && budget->max_model_len < demand.model_limit) {
    log_warning("lowered --max-model-len from {} to {}, the most that {} of KV cache holds",
                demand.model_limit, budget->max_model_len, ByteSize{bytes});
  }
  return budget;
}

Status ModelShard::start_runner() {
  const CacheLayout& layout = model_.cache_layout;
  auto layers = layout.recurrent ? allocate_states(layout, budget_.state_slots, caches_)
                                 : allocate_caches(layout, budget_.groups, cache_dtype(), caches_);
  if (!layers) return within("no room for the KV cache; lower its size", layers.error());
  Caches caches{.layers = std::move(*layers)};
  const auto upload = [&](const RopeSpec& rope) {
    return upload_rotations(rope, budget_.max_model_len, backend_, scratch_);
  };
  LS_ASSIGN(caches.rotations, upload(model_.spec.rope));
  if (const auto& pooled = model_.spec.pooled) {
    LS_ASSIGN(caches.pooled_rotations, upload(pooled->rope));
  }
  runner_.emplace(backend_, meter_, decoder_, layout, std::move(caches),
                  StepLimits{model_.options.max_num_seqs, model_.max_tokens, budget_.max_model_len,
                             drafts_of(model_.options)});
  LS_TRY(runner_->start(scratch_, host_));
  return backend_.finish();
}

// Ranks that share experts count alike, and the first speaks for them. Each reads its own part.
void ModelShard::on_expert_loads(LoadWatch::Listener listener) {
  const Slice& slice = model_.slice;
  if (slice.replica_rank % slice.parallelism.expert_sharers() > 0) listener = nullptr;
  if (!listener && !meter_.reports()) return;
  runner_->on_expert_loads([this, listener = std::move(listener)](std::vector<LayerLoads> layers) {
    meter_.note_expert_loads(layers);
    if (listener) listener(std::move(layers));
  });
}

EngineInfo ModelShard::info() const {
  return {budget_.max_model_len, model_.memory->bytes(), caches_.bytes()};
}

SchedulerOptions ModelShard::scheduler_options() const {
  std::optional<StateCache> states;
  if (const auto& shape = model_.cache_layout.recurrent)
    states = StateCache{shape->chunk, budget_.state_slots};
  return {.vocab_size = model_.spec.vocab_size,
          .max_model_len = budget_.max_model_len,
          .max_sequences = model_.options.max_num_seqs,
          .max_tokens = model_.max_tokens,
          .prefix_caching = model_.options.enable_prefix_caching,
          .groups = budget_.groups,
          .states = states,
          .speculation = model_.options.speculation,
          .max_drafts = drafts_of(model_.options),
          .cheap_tokens = cheap_tokens(model_.spec, backend_.traits().asynchronous)};
}

}  // namespace lockstep
