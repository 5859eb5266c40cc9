#include "coordinator/core/memory_estimate.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "base/cache_group.h"
#include "base/engine_sizes.h"
#include "base/state_slots.h"
#include "checkpoint/input_split.h"
#include "checkpoint/layer_caches.h"
#include "checkpoint/mixer_scratch.h"
#include "checkpoint/mixture_scratch.h"
#include "checkpoint/recurrent_shard.h"
#include "coordinator/core/whole_tensors.h"
#include "kernels/packed_layout.h"
#include "kernels/plan/matmul_plan.h"
#include "kernels/plan/scan_plan.h"

namespace lockstep {
namespace {

constexpr int kLeastUsefulContext = 1024;
constexpr int64_t kFloat = sizeof(float);
// One row's DrawScores: a logprob, and the ids and logprobs of the likeliest.
constexpr int64_t kDrawScoreBytes = (1 + 2 * kMaxLogprobs) * kFloat;

DType activations_on(bool gpu) { return gpu ? DType::kBF16 : DType::kF32; }

// What the model refuses is reported by whoever reads the model.
ModelSpec as_served(const ModelSpec& spec, const EngineOptions& options) {
  const ModelSpec drafting = with_options(spec, options).value_or(spec);
  return with_quantization(drafting, options.quantization).value_or(drafting);
}

Parallelism parallelism_of(const ReplicaLayout& layout) {
  const auto tensor = static_cast<int>(layout.groups[0].heads.size());
  const auto begins_set = [](const ExpertShard& shard) { return shard.hidden.begin == 0; };
  return {tensor, std::max(1, static_cast<int>(std::ranges::count_if(layout.experts, begins_set)))};
}

// The outputs of a recurrent layer's input projection that all heads share: b, c and the angles.
int64_t shared_outputs(const RecurrentSpec& sizes) {
  return int64_t{2} * sizes.rank * sizes.groups * sizes.state + sizes.angles;
}

// Of the vectors that have a part for each head.
int64_t values_by_head(const RecurrentTensors& mixer) {
  int64_t values =
      mixer.dt_bias.rows() + mixer.skip.rows() + mixer.b_bias.rows() + mixer.c_bias.rows();
  for (const auto& each : {mixer.mimo_x, mixer.mimo_z, mixer.mimo_out, mixer.out_norm}) {
    if (each) values += each->rows();
  }
  return values;
}

}  // namespace

// What one rank has of each dimension.
struct MemoryEstimate::Part {
  Part(const ModelSpec& spec, const ReplicaLayout& replica, int replica_rank)
      : parallelism(parallelism_of(replica)) {
    const ShardLayout& layout = replica.groups[replica_rank / parallelism.tensor];
    const int rank = replica_rank % parallelism.tensor;
    own_heads = layout.heads[rank];
    heads = own_heads.size();
    queries = heads * spec.head_dim;
    kv_heads = layout.kv_heads[rank].size();
    mixed = mixed_columns(spec, own_heads).size();
    hidden = layout.hidden[rank].size();
    intermediate = layout.intermediate[rank].size();
    shared_intermediate = layout.shared_intermediate[rank].size();
    vocab = layout.vocab[rank].size();
    if (spec.experts) experts = replica.experts[replica_rank];
  }

  int64_t widest_mlp() const { return std::max(intermediate, shared_intermediate); }
  // Of a recurrent layer: z and x, and a dt, an a and a trap for each head.
  int64_t head_outputs() const { return 2 * queries + 3 * heads; }

  Parallelism parallelism;
  Range own_heads;
  int64_t heads = 0, queries = 0, kv_heads = 0;
  int64_t mixed = 0;  // its inputs of the output projection
  int64_t hidden = 0, intermediate = 0, shared_intermediate = 0, vocab = 0;
  ExpertShard experts;
};

bool is_gpu(const DeviceInfo& device) { return !device.family.starts_with("cpu"); }

int64_t usable_bytes(const DeviceInfo& device, int sharers, const EngineOptions& options) {
  const bool limited = is_gpu(device) && !options.kv_cache_memory_bytes;
  const double part = (limited ? options.gpu_memory_utilization : 1.0) / sharers;
  return static_cast<int64_t>(part * static_cast<double>(device.memory_bytes));
}

MemoryEstimate::MemoryEstimate(const ModelSpec& spec, const EngineOptions& options, bool gpu)
    : spec_(as_served(spec, options)),
      options_(options),
      tensors_(manifest_of(spec_)),
      blocked_(has_blocked_weights(spec_)),
      splits_inputs_(splits_inputs(spec_, options.numerics)),
      gpu_(gpu),
      step_tokens_(step_tokens(options, gpu)),
      activation_size_(size_of(activations_on(gpu))),
      cached_size_(options.kv_cache_dtype ? size_of(*options.kv_cache_dtype) : activation_size_),
      whole_bytes_(whole_bytes()) {}

RankMemory MemoryEstimate::rank(const ReplicaLayout& layout, int rank) const {
  const Part part(spec_, layout, rank);
  RankMemory memory{.scratch = scratch_bytes(part) + workspace_bytes(part),
                    .reserve = gpu_ ? gpu_runtime_bytes(part.parallelism) : 0};
  if (spec_.recurrent) {
    memory.state = state_slot_bytes(spec_, part.own_heads);
  } else {
    add_caches(part, memory);
  }
  add_weights(part, memory);
  memory.least_cache = options_.kv_cache_memory_bytes.value_or(
      sequence_bytes(memory, least_context()) * (gpu_ ? 1 : 2));
  return memory;
}

int64_t MemoryEstimate::cache_bytes(const RankMemory& memory, int64_t usable) const {
  const int64_t room = std::max<int64_t>(0, usable - memory.fixed());
  const int64_t bytes =
      options_.kv_cache_memory_bytes.value_or(gpu_ ? room : std::min(kCpuCacheBytes, room / 2));
  if (!spec_.recurrent) return bytes;
  return std::min(bytes / memory.state, most_state_slots(options_)) * memory.state;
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

// Biases are float32.
int64_t MemoryEstimate::linear_bytes(const LinearTensors& linear, int64_t rows) const {
  return rows_bytes(linear.weight, rows) + (linear.bias ? rows * kFloat : 0);
}

// Those of attention's projections that are divided by heads.
int64_t MemoryEstimate::projection_bytes(const LayerTensors& layer, const Part& part) const {
  if (const auto& qkv = layer.qkv) {
    const auto by_kv_heads = [&](const LinearTensors& linear) {
      return linear_bytes(linear, linear.weight.rows() / spec_.kv_heads * part.kv_heads);
    };
    return linear_bytes(qkv->query, part.queries) + by_kv_heads(qkv->key) +
           by_kv_heads(qkv->value) + (qkv->indexer ? by_kv_heads(qkv->indexer->query) : 0);
  }
  if (const auto& pooled = layer.pooled) {
    return linear_bytes(pooled->query, part.queries) +
           linear_bytes(pooled->output_down, part.mixed) + part.heads * kFloat;  // the sinks
  }
  if (const auto& mixer = layer.recurrent) {
    // The shared outputs are in the same matrix, and so in the same tiles.
    return linear_bytes(mixer->input,
                        part.head_outputs() + shared_outputs(spec_.recurrent.value())) +
           values_by_head(*mixer) / spec_.heads * part.heads * kFloat;
  }
  const auto by_heads = [&](const LinearTensors& linear) {
    return linear_bytes(linear, linear.weight.rows() / spec_.heads * part.heads);
  };
  return by_heads(layer.latent.value().query) + by_heads(layer.latent.value().up);
}

// Attention, the dense MLP or the shared expert, and a predictor's projection.
int64_t MemoryEstimate::divided_bytes(const LayerTensors& layer, const Part& part) const {
  const auto closing = [&](const LinearTensors& linear, int64_t inputs) {
    if (!splits_inputs_) return linear_bytes(linear, part.hidden);
    return matrix_bytes(linear.weight, spec_.hidden_size, inputs) +
           (linear.bias ? spec_.hidden_size * kFloat : 0);
  };
  int64_t bytes = projection_bytes(layer, part) + closing(layer.output, part.mixed);
  if (layer.predictor) bytes += linear_bytes(layer.predictor->projection, part.hidden);
  if (!layer.mlp) return bytes;
  const int64_t inner = layer.mixture ? part.shared_intermediate : part.intermediate;
  return bytes + linear_bytes(layer.mlp->gate, inner) + linear_bytes(layer.mlp->up, inner) +
         (layer.mixture ? linear_bytes(layer.mlp->down, part.hidden)
                        : closing(layer.mlp->down, inner));
}

// Vectors are float32.
int64_t MemoryEstimate::whole_bytes() const {
  int64_t bytes = 0;
  for (const TensorSpec& tensor : whole_tensors(tensors_)) {
    bytes += tensor.is_matrix() ? rows_bytes(tensor, tensor.rows()) : tensor.rows() * kFloat;
  }
  return bytes;
}

void MemoryEstimate::add_weights(const Part& part, RankMemory& memory) const {
  const RowBytesRule rule = std::bind_front(&MemoryEstimate::rows_bytes, this);
  int64_t divided = tensors_.head ? rows_bytes(*tensors_.head, part.vocab) : 0;
  memory.whole_weights = whole_bytes_;
  for (const LayerTensors& layer : tensors_.layers) {
    divided += divided_bytes(layer, part);
    if (layer.mixture) memory.expert_weights += layer.mixture->shard_bytes(part.experts, rule);
  }
  memory.weights = memory.whole_weights + divided + memory.expert_weights;
}

// A geometry that a GPU has no kernel for is refused by the worker, and by `lockstep plan`.
int64_t MemoryEstimate::recurrent_scratch_bytes(const Part& part) const {
  const int64_t columns = part.head_outputs() + shared_outputs(spec_.recurrent.value());
  const int64_t projected = step_tokens_ * columns * activation_size_;
  const RecurrentShape shape = recurrent_shape(spec_, part.own_heads);
  if (!gpu_ || !check_recurrent_shape(shape)) return projected;
  return projected + scan_scratch_bytes_of(shape, step_tokens_, options_.max_num_seqs);
}

int64_t MemoryEstimate::attention_scratch_bytes(const Part& part) const {
  if (spec_.recurrent) return recurrent_scratch_bytes(part);
  const MixerDemand demand{.heads = static_cast<int>(part.heads),
                           .kv_heads = static_cast<int>(part.kv_heads),
                           .tokens = step_tokens_,
                           .context = std::min(wanted_context(), spec_.max_positions),
                           .gpu = gpu_};
  return mixer_scratch(spec_, demand).bytes(step_tokens_, activations_on(gpu_));
}

int64_t MemoryEstimate::scratch_bytes(const Part& part) const {
  const int64_t hidden = spec_.hidden_size;
  const int inner = std::max(spec_.intermediate_size,
                             spec_.experts ? spec_.experts->shared_intermediate_size : 0);
  const int64_t columns =
      2 * hidden + mixed_columns(spec_, {0, spec_.heads}).size() + inner + 2 * part.widest_mlp();
  const int rows = logit_rows(options_, gpu_);
  const int64_t tallies = kFloat * std::min(rows, kMaxTallySeats) * spec_.vocab_size;
  int64_t bytes = step_tokens_ * columns * activation_size_ + attention_scratch_bytes(part) +
                  rows * (hidden * activation_size_ + spec_.vocab_size * kFloat) + tallies;
  bytes += step_tokens_ * stream_bytes(spec_, activations_on(gpu_));
  if (predicts(spec_))
    bytes += 2 * hidden * step_tokens_ * activation_size_ + rows * kDrawScoreBytes;
  if (!spec_.experts) return bytes;
  return bytes +
         mixture_scratch(spec_, part.parallelism, part.experts, activations_on(gpu_), step_tokens_)
             .bytes();
}

// An allowance, since tuning settles the real figure. The vendor library takes blocked weights only
// as a bf16 copy, of which the gate and up projections need the largest, unless latent attention's
// output projection, pooled attention's queries or a recurrent layer's input projection do.
int64_t MemoryEstimate::workspace_bytes(const Part& part) const {
  if (!gpu_) return 0;
  if (!blocked_ || options_.vendor == VendorUse::kOff) return kVendorWorkspaceBytes;
  int64_t copied = 2 * part.widest_mlp() * spec_.hidden_size;
  if (spec_.latent) copied = std::max(copied, part.hidden * spec_.heads * spec_.head_dim);
  if (spec_.pooled) copied = std::max(copied, part.queries * spec_.pooled->query_rank);
  if (spec_.recurrent) {
    copied = std::max(copied,
                      (part.head_outputs() + shared_outputs(*spec_.recurrent)) * spec_.hidden_size);
  }
  return kVendorWorkspaceBytes + std::min(bytes_of(DType::kBF16, copied), kMostExpandedBytes);
}

void MemoryEstimate::add_caches(const Part& part, RankMemory& memory) const {
  int64_t page = 0;
  for (const LayerSpec& layer : spec_.layers) {
    for (const PagedCache& cache : paged_caches(spec_, layer, static_cast<int>(part.kv_heads))) {
      memory.pages[cache.window] += cache.page_values() * cached_size_;
      page += cache.page_values() * cached_size_;
    }
  }
  if (spec_.pooled && memory.pages.contains(0)) page = memory.pages.at(0);
  memory.position = page / kPageTokens;
}

int64_t MemoryEstimate::sequence_bytes(const RankMemory& memory, int length) const {
  if (spec_.recurrent) return memory.state;
  int64_t bytes = 0;
  for (const auto& [window, page] : memory.pages) {
    const int64_t seen = int64_t{window} + step_tokens_ + kPageTokens;
    bytes += ceil_div(window ? std::min<int64_t>(length, seen) : length, kPageTokens) * page;
  }
  // Unless the cache's size is given, it also pays for rotations and page tables.
  const int64_t tables = kFloat * (rotation_columns(spec_) + options_.max_num_seqs / kPageTokens);
  return bytes + (options_.kv_cache_memory_bytes ? 0 : length * tables);
}

}  // namespace lockstep
