#include "cli/plan/cost_model.h"

#include <algorithm>

namespace lockstep {
namespace {

constexpr int kBf16 = size_of(DType::kBF16);
constexpr int kNominationBytes = 8;  // a value and an id

// The columns that an all-gather brings to the rank which made the fewest.
int64_t gathered(const std::vector<Range>& parts) {
  return parts.back().end - std::ranges::min(parts, {}, &Range::size).size();
}

double ceiling(const Card& card, double bytes, double flops) {
  return std::max(bytes / card.read_bytes_per_second, flops / card.flops);
}

double matmul_seconds(const Card& card, const MatmulShape& shape, int rows) {
  const double weights = static_cast<double>(shape.outputs) * shape.inputs;
  return ceiling(card, weights * kBf16, 2 * weights * rows);
}

double attention_seconds(const Card& card, double queries, double keys, int window,
                         ModelledStep step) {
  const double span = window ? window : step.context;
  const double read = std::min<double>(step.context, span + step.tokens - 1);
  const double seen = std::min(step.context - (step.tokens - 1) / 2.0, span);  // by a mean token
  return step.sequences * ceiling(card, 2 * keys * read * kBf16, 4 * queries * seen * step.tokens);
}

double rank_seconds(const ModelSpec& spec, const ShardLayout& layout, int rank, Numerics numerics,
                    const Card& card, ModelledStep step) {
  const DecoderShapes shapes = gpu_matmul_shapes(spec, layout, rank, numerics);
  const auto queries = static_cast<double>(layout.heads[rank].size() * spec.head_dim);
  const auto keys = static_cast<double>(layout.kv_heads[rank].size() * spec.head_dim);
  double seconds = matmul_seconds(card, shapes.head, step.sequences);
  for (const LayerSpec& layer : spec.layers) {
    for (const MatmulShape& shape : shapes.blocks) {
      seconds += matmul_seconds(card, shape, step.sequences * step.tokens);
    }
    seconds += attention_seconds(card, queries, keys, layer.window, step);
  }
  return seconds;
}

}  // namespace

Traffic traffic_of(const ModelSpec& spec, const ShardLayout& layout, Numerics numerics, bool gpu) {
  const int64_t ranks = std::ssize(layout.heads);
  if (ranks == 1) return {};
  const bool exact = numerics == Numerics::kExact;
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

StepSeconds time_step(const ModelSpec& spec, const ShardLayout& layout, Numerics numerics,
                      std::span<const Card* const> cards, Interconnect link, ModelledStep step) {
  StepSeconds seconds;
  for (int rank = 0; const Card* card : cards) {
    seconds.compute =
        std::max(seconds.compute, rank_seconds(spec, layout, rank++, numerics, *card, step));
  }
  const Traffic traffic = traffic_of(spec, layout, numerics, true);
  const int64_t bytes = step.sequences * (step.tokens * traffic.token_bytes + traffic.greedy_bytes);
  seconds.exchange =
      traffic.exchanges * link.latency + static_cast<double>(bytes) / link.bytes_per_second;
  return seconds;
}

DecoderShapes gpu_matmul_shapes(const ModelSpec& spec, const ShardLayout& layout, int rank,
                                Numerics numerics) {
  const Split split = numerics == Numerics::kExact ? Split::kOutputs : Split::kInputs;
  return matmul_shapes(spec, {layout, rank, split}, DType::kBF16);
}

}  // namespace lockstep
