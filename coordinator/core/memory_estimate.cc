#include "coordinator/core/memory_estimate.h"

#include <algorithm>
#include <ranges>

#include "base/cache_group.h"
#include "base/engine_sizes.h"

namespace lockstep {
namespace {

constexpr int kLeastUsefulContext = 1024;
constexpr int64_t kFloat = sizeof(float);

}  // namespace

bool is_gpu(const DeviceInfo& device) { return !device.family.starts_with("cpu"); }

int64_t usable_bytes(const DeviceInfo& device, int sharers, const EngineOptions& options) {
  const bool limited = is_gpu(device) && !options.kv_cache_memory_bytes;
  const double part = (limited ? options.gpu_memory_utilization : 1.0) / sharers;
  return static_cast<int64_t>(part * static_cast<double>(device.memory_bytes));
}

MemoryEstimate::MemoryEstimate(const ModelSpec& spec, const EngineOptions& options, bool gpu)
    : spec_(spec),
      options_(options),
      gpu_(gpu),
      step_tokens_(step_tokens(options, gpu)),
      activation_size_(size_of(gpu ? DType::kBF16 : DType::kF32)) {}

RankMemory MemoryEstimate::rank(const ShardLayout& layout, int rank) const {
  const int ranks = static_cast<int>(layout.heads.size());
  RankMemory memory{.scratch = scratch_bytes(layout, rank),
                    .reserve = gpu_ ? gpu_runtime_bytes(ranks) : 0,
                    .token = 2 * layout.kv_heads[rank].size() * spec_.head_dim * activation_size_};
  add_weights(layout, rank, memory);
  memory.least_cache = options_.kv_cache_memory_bytes.value_or(
      sequence_bytes(memory, least_context()) * (gpu_ ? 1 : 2));
  return memory;
}

int64_t MemoryEstimate::cache_bytes(const RankMemory& memory, int64_t usable) const {
  const int64_t room = std::max<int64_t>(0, usable - memory.fixed());
  return options_.kv_cache_memory_bytes.value_or(gpu_ ? room : std::min(kCpuCacheBytes, room / 2));
}

int MemoryEstimate::context(const RankMemory& memory, int64_t usable) const {
  const int64_t bytes = cache_bytes(memory, usable);
  const auto shorter = std::views::iota(0, wanted_context());
  const auto longest = std::ranges::partition_point(
      shorter, [&](int length) { return sequence_bytes(memory, length + 1) <= bytes; });
  return static_cast<int>(longest - shorter.begin());
}

int MemoryEstimate::least_context() const {
  return options_.max_model_len.value_or(std::min(spec_.max_positions, kLeastUsefulContext));
}

// Matrices are held as bf16 on a GPU and as stored on a CPU; norms and biases as float32.
void MemoryEstimate::add_weights(const ShardLayout& layout, int rank, RankMemory& memory) const {
  const int64_t size = size_of(gpu_ ? DType::kBF16 : spec_.dtype);
  const int64_t layers = std::ssize(spec_.layers);
  const int64_t hidden = spec_.hidden_size;
  const int64_t queries = layout.heads[rank].size() * spec_.head_dim;
  const int64_t qkv = queries + 2 * layout.kv_heads[rank].size() * spec_.head_dim;
  const int64_t inner = layout.intermediate[rank].size();
  const int64_t outputs = layout.hidden[rank].size();

  // The output and down projections are sliced by inputs in `fast`, and by outputs in `exact`.
  const int64_t projections =
      options_.numerics == Numerics::kFast
          ? hidden * (queries + inner)
          : outputs * (int64_t{spec_.heads} * spec_.head_dim + spec_.intermediate_size);
  const int64_t matrices = hidden * (qkv + 2 * inner) + projections;
  const int64_t biases = (spec_.qkv_bias ? qkv : 0) + (spec_.output_bias ? outputs : 0) +
                         (spec_.mlp_bias ? 2 * inner + outputs : 0);
  const int64_t norms = layers * 2 * (hidden + (spec_.qk_norm ? spec_.head_dim : 0)) + hidden;
  const int64_t head = spec_.tied_embeddings ? 0 : layout.vocab[rank].size() * hidden;

  memory.whole_weights = spec_.vocab_size * hidden * size + norms * kFloat;
  memory.weights =
      memory.whole_weights + layers * (matrices * size + biases * kFloat) + head * size;
}

int64_t MemoryEstimate::scratch_bytes(const ShardLayout& layout, int rank) const {
  const int64_t hidden = spec_.hidden_size;
  const int64_t heads = spec_.heads + layout.heads[rank].size() + 2 * layout.kv_heads[rank].size();
  const int64_t columns = 2 * hidden + heads * spec_.head_dim + spec_.intermediate_size +
                          2 * layout.intermediate[rank].size();
  return step_tokens_ * columns * activation_size_ +
         logit_rows(options_, gpu_) * (hidden * activation_size_ + spec_.vocab_size * kFloat);
}

int64_t MemoryEstimate::sequence_bytes(const RankMemory& memory, int length) const {
  int64_t positions = 0;
  for (const LayerSpec& layer : spec_.layers) {
    const int64_t seen = int64_t{layer.window} + step_tokens_ + kPageTokens;
    positions += round_up(layer.window ? std::min<int64_t>(length, seen) : length, kPageTokens);
  }
  // Unless the cache's size is given, it also pays for rotations and page tables.
  const int64_t tables = kFloat * (spec_.head_dim + options_.max_num_seqs / kPageTokens);
  return positions * memory.token + (options_.kv_cache_memory_bytes ? 0 : length * tables);
}

}  // namespace lockstep
