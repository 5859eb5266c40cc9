#include "coordinator/core/memory_estimate.h"

#include <algorithm>
#include <ranges>

#include "base/cache_group.h"
#include "base/engine_sizes.h"
#include "kernels/packed_layout.h"
#include "kernels/plan/matmul_plan.h"

namespace lockstep {
namespace {

constexpr int kLeastUsefulContext = 1024;
constexpr int64_t kFloat = sizeof(float);

// A quantization that the model refuses is reported by whoever reads the model.
TensorManifest tensors_of(const ModelSpec& spec, const EngineOptions& options) {
  return manifest_of(with_quantization(spec, options.quantization).value_or(spec));
}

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
      tensors_(tensors_of(spec, options)),
      blocked_(std::ranges::any_of(tensors_.all(), is_blocked, &TensorSpec::dtype)),
      gpu_(gpu),
      step_tokens_(step_tokens(options, gpu)),
      activation_size_(size_of(gpu ? DType::kBF16 : DType::kF32)),
      cached_size_(options.kv_cache_dtype ? size_of(*options.kv_cache_dtype) : activation_size_) {}

RankMemory MemoryEstimate::rank(const ShardLayout& layout, int rank) const {
  const int ranks = static_cast<int>(layout.heads.size());
  RankMemory memory{.scratch = scratch_bytes(layout, rank) + workspace_bytes(layout, rank),
                    .reserve = gpu_ ? gpu_runtime_bytes(ranks) : 0,
                    .token = 2 * layout.kv_heads[rank].size() * spec_.head_dim * cached_size_};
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

// A CPU holds a matrix as it is stored. A GPU holds blocks in whole units, and all else as bf16.
int64_t MemoryEstimate::matrix_bytes(const TensorSpec& matrix, int64_t rows,
                                     int64_t columns) const {
  if (!gpu_) return rows * bytes_of(matrix.dtype, columns);
  if (!is_blocked(matrix.dtype)) return rows * bytes_of(DType::kBF16, columns);
  return round_up(rows, kUnitRows) * bytes_of(matrix.dtype, round_up(columns, kUnitColumns));
}

// Norms and biases are float32.
void MemoryEstimate::add_weights(const ShardLayout& layout, int rank, RankMemory& memory) const {
  const int64_t layers = std::ssize(spec_.layers);
  const int64_t hidden = spec_.hidden_size;
  const int64_t queries = layout.heads[rank].size() * spec_.head_dim;
  const int64_t keys = layout.kv_heads[rank].size() * spec_.head_dim;
  const int64_t inner = layout.intermediate[rank].size();
  const int64_t outputs = layout.hidden[rank].size();
  const auto rows_of = [&](const TensorSpec& matrix, int64_t rows) {
    return matrix_bytes(matrix, rows, matrix.columns());
  };
  // The output and down projections are sliced by inputs in `fast`, unless there are blocks.
  const bool split_inputs = options_.numerics == Numerics::kFast && !blocked_;
  const auto closing = [&](const TensorSpec& matrix, int64_t inputs) {
    return split_inputs ? matrix_bytes(matrix, hidden, inputs) : rows_of(matrix, outputs);
  };

  int64_t matrices = tensors_.head ? rows_of(*tensors_.head, layout.vocab[rank].size()) : 0;
  for (const LayerTensors& layer : tensors_.layers) {
    matrices += rows_of(layer.query.weight, queries) + rows_of(layer.key.weight, keys) +
                rows_of(layer.value.weight, keys) + closing(layer.output.weight, queries) +
                rows_of(layer.gate.weight, inner) + rows_of(layer.up.weight, inner) +
                closing(layer.down.weight, inner);
  }
  const int64_t biases = (spec_.qkv_bias ? queries + 2 * keys : 0) +
                         (spec_.output_bias ? outputs : 0) +
                         (spec_.mlp_bias ? 2 * inner + outputs : 0);
  const int64_t norms = layers * 2 * (hidden + (spec_.qk_norm ? spec_.head_dim : 0)) + hidden;
  memory.whole_weights = rows_of(tensors_.embedding, spec_.vocab_size) + norms * kFloat;
  memory.weights = memory.whole_weights + matrices + layers * biases * kFloat;
}

int64_t MemoryEstimate::scratch_bytes(const ShardLayout& layout, int rank) const {
  const int64_t hidden = spec_.hidden_size;
  const int64_t heads = spec_.heads + layout.heads[rank].size() + 2 * layout.kv_heads[rank].size();
  const int64_t columns = 2 * hidden + heads * spec_.head_dim + spec_.intermediate_size +
                          2 * layout.intermediate[rank].size();
  return step_tokens_ * columns * activation_size_ +
         logit_rows(options_, gpu_) * (hidden * activation_size_ + spec_.vocab_size * kFloat);
}

// An allowance, since tuning settles the real figure. The vendor library takes blocked weights only
// as a bf16 copy, of which the gate and up projections need the largest.
int64_t MemoryEstimate::workspace_bytes(const ShardLayout& layout, int rank) const {
  if (!gpu_) return 0;
  const bool copies = blocked_ && options_.vendor != VendorUse::kOff;
  const int64_t copied_rows = copies ? 2 * layout.intermediate[rank].size() : 0;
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
