#include "cli/plan/cost_model.h"

#include <algorithm>

#include "kernels/plan/matrix_tiling.h"
#include "worker/model/workloads.h"

namespace lockstep {
namespace {

constexpr int kNominationBytes = 8;  // a value and an id

// The columns that an all-gather brings to the rank which made the fewest.
int64_t gathered(const std::vector<Range>& parts) {
  return parts.back().end - std::ranges::min(parts, {}, &Range::size).size();
}

double ceiling(const Card& card, double bytes, double flops) {
  return std::max(bytes / card.read_bytes_per_second, flops / card.flops);
}

double matmul_seconds(const Card& card, const MatmulShape& shape, int rows) {
  double bytes = 0;
  double flops = 0;  // at the bf16 rate, which FP8 tensor cores double
  for (const auto& [outputs, type] : {std::pair(shape.outputs, shape.weight),
                                      std::pair(shape.paired_outputs, shape.paired_weight)}) {
    const double speed = needs_matrix_kernel(type, shape.role, card.facts) ? 2 : 1;
    bytes += static_cast<double>(outputs * bytes_of(type, shape.inputs));
    flops += 2.0 * outputs * shape.inputs * rows / speed;
  }
  return ceiling(card, bytes, flops);
}

// `key_bytes` are those of one position, and its values take as many.
double attention_seconds(const Card& card, double queries, double key_bytes, int window,
                         ModelledStep step) {
  const double span = window ? window : step.context;
  const double read = std::min<double>(step.context, span + step.tokens - 1);
  const double seen = std::min(step.context - (step.tokens - 1) / 2.0, span);  // by a mean token
  return step.sequences * ceiling(card, 2 * key_bytes * read, 4 * queries * seen * step.tokens);
}

double rank_seconds(const ModelSpec& spec, const Slice& slice, DType cache, const Card& card,
                    ModelledStep step) {
  const auto queries = static_cast<double>(slice.layout.heads[slice.rank].size() * spec.head_dim);
  const auto key_bytes = static_cast<double>(
      bytes_of(cache, slice.layout.kv_heads[slice.rank].size() * spec.head_dim));
  const DecoderShapes distinct = matmul_shapes(spec, slice, DType::kBF16, gpu_weight_type);
  const auto shapes_at = [&](int layer) {
    return layer_matmul_shapes(spec, slice, layer, DType::kBF16, gpu_weight_type);
  };
  const bool layers_alike = shapes_at(0) == distinct.blocks;
  double seconds = matmul_seconds(card, distinct.head.front(), step.sequences);
  for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
    for (const MatmulShape& shape : layers_alike ? distinct.blocks : shapes_at(layer)) {
      seconds += matmul_seconds(card, shape, step.sequences * step.tokens);
    }
    seconds += attention_seconds(card, queries, key_bytes, spec.layers[layer].window, step);
  }
  return seconds;
}

}  // namespace

Traffic traffic_of(const ModelSpec& spec, const ShardLayout& layout, Numerics numerics, bool gpu) {
  const int64_t ranks = std::ssize(layout.heads);
  if (ranks == 1) return {};
  const bool exact = split_for(spec, numerics) == Split::kOutputs;
  const int layers = static_cast<int>(spec.layers.size());
  // An all-reduce is a reduce-scatter and an all-gather, so it moves a row twice.
  const int64_t columns = exact ? gathered(layout.heads) * spec.head_dim +
                                      gathered(layout.intermediate) + 2 * gathered(layout.hidden)
                                : 2 * 2 * spec.hidden_size * (ranks - 1) / ranks;
  return {.exchanges = layers * (exact ? 4 : 2) + 1,
          .token_bytes = layers * columns * size_of(gpu ? DType::kBF16 : DType::kF32),
          .sampled_bytes = gathered(layout.vocab) * size_of(DType::kF32),
          .greedy_bytes = (ranks - 1) * kNominationBytes};
}

StepSeconds time_step(const ModelSpec& spec, const ShardLayout& layout,
                      const EngineOptions& options, std::span<const Card* const> cards,
                      Interconnect link, ModelledStep step) {
  StepSeconds seconds;
  const DType cache = options.kv_cache_dtype.value_or(DType::kBF16);
  for (int rank = 0; const Card* card : cards) {
    const Slice slice{layout, rank++, split_for(spec, options.numerics)};
    seconds.compute = std::max(seconds.compute, rank_seconds(spec, slice, cache, *card, step));
  }
  const Traffic traffic = traffic_of(spec, layout, options.numerics, true);
  const int64_t bytes = step.sequences * (step.tokens * traffic.token_bytes + traffic.greedy_bytes);
  seconds.exchange =
      traffic.exchanges * link.latency + static_cast<double>(bytes) / link.bytes_per_second;
  return seconds;
}

}  // namespace lockstep
