#include "coordinator/core/memory_estimate.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "base/cache_group.h"
#include "base/engine_sizes.h"
#include "checkpoint/input_split.h"
#include "checkpoint/mixture_scratch.h"
#include "kernels/packed_layout.h"
#include "kernels/plan/matmul_plan.h"

namespace lockstep {
namespace {

constexpr int kLeastUsefulContext = 1024;
constexpr int64_t kFloat = sizeof(float);

Parallelism parallelism_of(const ReplicaLayout& layout) {
  const auto tensor = static_cast<int>(layout.groups[0].heads.size());
  const auto begins_set = [](const ExpertShard& shard) { return shard.hidden.begin == 0; };
  return {tensor, std::max(1, static_cast<int>(std::ranges::count_if(layout.experts, begins_set)))};
}

}  // namespace

// What one rank has of each dimension.
struct MemoryEstimate::Part {
  Part(const ModelSpec& spec, const ReplicaLayout& replica, int replica_rank)
      : parallelism(parallelism_of(replica)) {
    const ShardLayout& layout = replica.groups[replica_rank / parallelism.tensor];
    const int rank = replica_rank % parallelism.tensor;
    queries = layout.heads[rank].size() * spec.head_dim;
    keys = layout.kv_heads[rank].size() * spec.head_dim;
    hidden = layout.hidden[rank].size();
    intermediate = layout.intermediate[rank].size();
    shared_intermediate = layout.shared_intermediate[rank].size();
    vocab = layout.vocab[rank].size();
    if (spec.experts) experts = replica.experts[replica_rank];
  }

  int64_t widest_mlp() const { return std::max(intermediate, shared_intermediate); }

  Parallelism parallelism;
  int64_t queries = 0, keys = 0, hidden = 0, intermediate = 0, shared_intermediate = 0, vocab = 0;
  ExpertShard experts;
};

bool is_gpu(const DeviceInfo& device) { return !device.family.starts_with("cpu"); }

int64_t usable_bytes(const DeviceInfo& device, int sharers, const EngineOptions& options) {
  const bool limited = is_gpu(device) && !options.kv_cache_memory_bytes;
  const double part = (limited ? options.gpu_memory_utilization : 1.0) / sharers;
  return static_cast<int64_t>(part * static_cast<double>(device.memory_bytes));
}

// A quantization that the model refuses is reported by whoever reads the model.
MemoryEstimate::MemoryEstimate(const ModelSpec& spec, const EngineOptions& options, bool gpu)
    : spec_(with_quantization(spec, options.quantization).value_or(spec)),
      options_(options),
      tensors_(manifest_of(spec_)),
      blocked_(has_blocked_weights(spec_)),
      splits_inputs_(splits_inputs(spec_, options.numerics)),
      gpu_(gpu),
      step_tokens_(step_tokens(options, gpu)),
      activation_size_(size_of(gpu ? DType::kBF16 : DType::kF32)),
      cached_size_(options.kv_cache_dtype ? size_of(*options.kv_cache_dtype) : activation_size_) {}

RankMemory MemoryEstimate::rank(const ReplicaLayout& layout, int rank) const {
  const Part part(spec_, layout, rank);
  RankMemory memory{.scratch = scratch_bytes(part) + workspace_bytes(part),
                    .reserve = gpu_ ? gpu_runtime_bytes(part.parallelism) : 0,
                    .token = 2 * part.keys * cached_size_};
  add_weights(part, memory);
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

// A CPU holds a matrix as it is stored. A GPU holds blocks in whole units, and all else as bf16.
int64_t MemoryEstimate::matrix_bytes(const TensorSpec& matrix, int64_t rows,
                                     int64_t columns) const {
  if (!gpu_) return rows * bytes_of(matrix.dtype, columns);
  if (!is_blocked(matrix.dtype)) return rows * bytes_of(DType::kBF16, columns);
  return round_up(rows, kUnitRows) * bytes_of(matrix.dtype, round_up(columns, kUnitColumns));
}

int64_t MemoryEstimate::rows_bytes(const TensorSpec& matrix, int64_t rows) const {
  return matrix_bytes(matrix, rows, matrix.columns());
}

// Attention, and the dense MLP or the shared expert. Biases are float32.
int64_t MemoryEstimate::divided_bytes(const LayerTensors& layer, const Part& part) const {
  const auto bias = [](const LinearTensors& linear, int64_t rows) {
    return linear.bias ? rows * kFloat : 0;
  };
  const auto by_outputs = [&](const LinearTensors& linear, int64_t rows) {
    return rows_bytes(linear.weight, rows) + bias(linear, rows);
  };
  const auto closing = [&](const LinearTensors& linear, int64_t inputs) {
    if (!splits_inputs_) return by_outputs(linear, part.hidden);
    return matrix_bytes(linear.weight, spec_.hidden_size, inputs) + bias(linear, spec_.hidden_size);
  };
  const int64_t attention = by_outputs(layer.query, part.queries) +
                            by_outputs(layer.key, part.keys) + by_outputs(layer.value, part.keys) +
                            closing(layer.output, part.queries);
  if (!layer.mlp) return attention;
  const int64_t inner = layer.mixture ? part.shared_intermediate : part.intermediate;
  return attention + by_outputs(layer.mlp->gate, inner) + by_outputs(layer.mlp->up, inner) +
         (layer.mixture ? by_outputs(layer.mlp->down, part.hidden)
                        : closing(layer.mlp->down, inner));
}

// The norms, which are float32, and the router.
int64_t MemoryEstimate::whole_bytes(const LayerTensors& layer) const {
  const int64_t norms = 2 * kFloat * (spec_.hidden_size + (spec_.qk_norm ? spec_.head_dim : 0));
  if (!layer.mixture) return norms;
  const TensorSpec& router = layer.mixture->router;
  return norms + rows_bytes(router, router.rows()) +
         (layer.mixture->correction_bias ? router.rows() * kFloat : 0);
}

void MemoryEstimate::add_weights(const Part& part, RankMemory& memory) const {
  const RowBytesRule rule = std::bind_front(&MemoryEstimate::rows_bytes, this);
  int64_t divided = tensors_.head ? rows_bytes(*tensors_.head, part.vocab) : 0;
  memory.whole_weights =
      rows_bytes(tensors_.embedding, spec_.vocab_size) + spec_.hidden_size * kFloat;
  for (const LayerTensors& layer : tensors_.layers) {
    divided += divided_bytes(layer, part);
    memory.whole_weights += whole_bytes(layer);
    if (layer.mixture) memory.expert_weights += layer.mixture->shard_bytes(part.experts, rule);
  }
  memory.weights = memory.whole_weights + divided + memory.expert_weights;
}

int64_t MemoryEstimate::scratch_bytes(const Part& part) const {
  const int64_t hidden = spec_.hidden_size;
  const int inner = std::max(spec_.intermediate_size,
                             spec_.experts ? spec_.experts->shared_intermediate_size : 0);
  const int64_t columns = 2 * hidden + int64_t{spec_.heads} * spec_.head_dim + part.queries +
                          2 * part.keys + inner + 2 * part.widest_mlp();
  const int rows = logit_rows(options_, gpu_);
  const int64_t tallies = kFloat * std::min(rows, kMaxTallySeats) * spec_.vocab_size;
  const int64_t dense = step_tokens_ * columns * activation_size_ +
                        rows * (hidden * activation_size_ + spec_.vocab_size * kFloat) + tallies;
  if (!spec_.experts) return dense;
  const DType activations = gpu_ ? DType::kBF16 : DType::kF32;
  return dense +
         mixture_scratch(spec_, part.parallelism, part.experts, activations, step_tokens_).bytes();
}

// An allowance, since tuning settles the real figure. The vendor library takes blocked weights only
// as a bf16 copy, of which the gate and up projections need the largest.
int64_t MemoryEstimate::workspace_bytes(const Part& part) const {
  if (!gpu_) return 0;
  const bool copies = blocked_ && options_.vendor != VendorUse::kOff;
  const int64_t copied_rows = copies ? 2 * part.widest_mlp() : 0;
  return kVendorWorkspaceBytes +
         std::min(copied_rows * bytes_of(DType::kBF16, spec_.hidden_size), kMostExpandedBytes);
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
