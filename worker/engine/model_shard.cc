#include "worker/engine/model_shard.h"

#include <algorithm>
#include <limits>

#include "base/byte_size.h"
#include "system/log.h"

namespace lockstep {
namespace {

constexpr int64_t kMiB = 1 << 20;

// A CPU step of more tokens is no more efficient, and delays every stream in it.
constexpr int kGpuStepTokens = 2048;
constexpr int kCpuStepTokens = 256;

// Scoring a prompt makes logits in turns of at least this many rows.
constexpr int kLeastLogitRows = 128;

// What a GPU process takes beside its tensors: the driver's context, graphs and step inputs.
constexpr int64_t kGpuRuntimeBytes = 1024 * kMiB;
constexpr int64_t kCpuCacheBytes = 4096 * kMiB;

// Free memory drifts between runs. Rounding keeps "the largest value that fits" true next time.
constexpr int64_t kBudgetStep = 32 * kMiB;

}  // namespace

ModelShard::ModelShard(const ModelSpec& spec, const EngineOptions& options, Backend& backend)
    : spec_(spec),
      options_(options),
      backend_(backend),
      max_tokens_(options.max_num_batched_tokens.value_or(
          backend.traits().asynchronous ? kGpuStepTokens : kCpuStepTokens)),
      logit_rows_(std::min(max_tokens_, std::max(options.max_num_seqs, kLeastLogitRows))),
      weights_(backend),
      scratch_(backend),
      caches_(backend),
      host_(backend, Arena::Place::kHost) {}

ModelShard::~ModelShard() { (void)backend_.finish(); }

Result<std::unique_ptr<ModelShard>> ModelShard::load(const ModelSpec& spec, WeightSource& source,
                                                     const EngineOptions& options, Backend& backend,
                                                     Communicator& communicator) {
  if (options.max_model_len > spec.max_positions) {
    return invalid("--max-model-len is {}; the model's limit is {}", *options.max_model_len,
                   spec.max_positions);
  }
  std::unique_ptr<ModelShard> shard(new ModelShard(spec, options, backend));
  LS_ASSIGN(const int64_t free_at_start, backend.free_bytes());
  LS_TRY(shard->load_decoder(source, communicator));
  LS_TRY(shard->size_caches(free_at_start));
  LS_TRY(shard->start_runner());
  return shard;
}

Status ModelShard::load_decoder(WeightSource& source, Communicator& communicator) {
  const auto [rank, ranks] = communicator.shard();
  LS_ASSIGN(ShardLayout layout, split_model(spec_, ranks));
  cache_layout_ = declare_caches(spec_, layout, rank);
  for (const AttentionShape& shape : cache_layout_.groups) LS_TRY(backend_.supports(shape));

  // Before the weights, while there is memory to try things in.
  const auto shapes = matmul_shapes(spec_, layout, rank, backend_.traits().activations);
  LS_TRY(backend_.prepare(shapes.blocks, max_tokens_));
  LS_TRY(backend_.prepare({&shapes.head, 1}, logit_rows_));

  auto weights = load_weights(spec_, layout, rank, source, backend_, weights_);
  if (!weights && weights.error().code == ErrorCode::kExhausted) {
    return within(fmt::format("the weights do not fit, after {}", ByteSize{weights_.bytes()}),
                  weights.error());
  }
  LS_TRY(weights);
  decoder_.emplace(spec_, std::move(layout), std::move(*weights), backend_, communicator);
  if (const Status reserved = decoder_->reserve(max_tokens_, logit_rows_, scratch_); !reserved) {
    return within("no room for a step; lower --max-num-batched-tokens or --max-num-seqs",
                  reserved.error());
  }
  return {};
}

Status ModelShard::size_caches(int64_t free_at_start) {
  const BackendTraits traits = backend_.traits();
  const int64_t total = backend_.device().memory_bytes;
  LS_ASSIGN(const int64_t free, backend_.free_bytes());
  CacheDemand demand{.max_step_tokens = max_tokens_,
                     .model_limit = spec_.max_positions,
                     .max_model_len = options_.max_model_len};
  for (int group = 0; const AttentionShape& shape : cache_layout_.groups) {
    demand.groups.push_back({shape.window, cache_layout_.page_bytes(group++, traits.activations),
                             std::numeric_limits<int>::max() / (shape.kv_heads * kPageTokens)});
  }

  int64_t bytes = options_.kv_cache_memory_bytes.value_or(0);
  if (!options_.kv_cache_memory_bytes) {
    const auto allowed = static_cast<int64_t>(options_.gpu_memory_utilization * total);
    bytes = traits.asynchronous ? std::min(allowed - (free_at_start - free), free) -
                                      kGpuRuntimeBytes - traits.attention_partial_bytes
                                : std::min(kCpuCacheBytes, free / 2);
    bytes -= bytes % kBudgetStep;
    // A row of rotations, and a share of a page id in each sequence's tables.
    demand.position_bytes =
        4 * (spec_.head_dim + std::ssize(demand.groups) * options_.max_num_seqs / kPageTokens);
  }

  auto budget = divide_cache(demand, bytes);
  if (!budget) {
    return exhausted(
        "{}. Of {} on the device, {} was free, weights take {} and scratch {}. The cache's size "
        "follows --kv-cache-memory-bytes, or on a GPU --gpu-memory-utilization",
        budget.error().message, ByteSize{total}, ByteSize{free_at_start},
        ByteSize{weights_.bytes()}, ByteSize{scratch_.bytes()});
  }
  budget_ = std::move(*budget);
  if (!options_.max_model_len && budget_.max_model_len < spec_.max_positions) {
    log_warning("lowered --max-model-len from {} to {}, the most that {} of KV cache holds",
                spec_.max_positions, budget_.max_model_len, ByteSize{bytes});
  }
  return {};
}

Status ModelShard::start_runner() {
  auto layers =
      allocate_caches(cache_layout_, budget_.groups, backend_.traits().activations, caches_);
  if (!layers) return within("no room for the KV cache; lower its size", layers.error());
  LS_ASSIGN(const ConstTensor rotations,
            upload_rotations(spec_.rope, budget_.max_model_len, backend_, scratch_));
  runner_.emplace(backend_, *decoder_, cache_layout_, Caches{std::move(*layers), rotations},
                  StepLimits{options_.max_num_seqs, max_tokens_, budget_.max_model_len},
                  logit_rows_);
  LS_TRY(runner_->start(scratch_, host_));
  return backend_.finish();
}

EngineInfo ModelShard::info() const {
  return {budget_.max_model_len, weights_.bytes(), caches_.bytes()};
}

SchedulerOptions ModelShard::scheduler_options() const {
  return {.vocab_size = spec_.vocab_size,
          .max_model_len = budget_.max_model_len,
          .max_sequences = options_.max_num_seqs,
          .max_tokens = max_tokens_,
          .prefix_caching = options_.enable_prefix_caching,
          .groups = budget_.groups};
}

}  // namespace lockstep
