#include "cli/plan/cost_model.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "checkpoint/mixer_scratch.h"
#include "cli/plan/mixer_cost.h"
#include "kernels/dispatch_ops.h"
#include "kernels/plan/matrix_tiling.h"
#include "worker/model/workloads.h"

namespace lockstep {
namespace {

constexpr int kNominationBytes = 8;  // a value and an id

// The columns that an all-gather brings to the rank which made the fewest.
int64_t gathered(const std::vector<Range>& parts) {
  return parts.back().end - std::ranges::min(parts, {}, &Range::size).size();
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

// A predictor uses the head a second time.
int head_passes(const ModelSpec& spec) { return predicts(spec) ? 2 : 1; }

// The first layer of each kind, and how many have its shapes and types.
std::map<int, int> kinds_of_layers(const ModelSpec& spec) {
  using Kind = std::vector<std::pair<std::vector<int64_t>, DType>>;
  std::map<Kind, int> firsts;
  std::map<int, int> counts;
  for (int index = 0; const LayerTensors& layer : manifest_of(spec).layers) {
    Kind kind;
    for (const TensorSpec& tensor : TensorManifest{.layers = {layer}}.all()) {
      kind.emplace_back(tensor.shape, tensor.dtype);
    }
    ++counts[firsts.try_emplace(std::move(kind), index++).first->second];
  }
  return counts;
}

double matmuls_seconds(const ModelSpec& spec, const std::map<int, int>& kinds, const Slice& slice,
                       const Card& card, ModelledStep step) {
  const MatmulShape head = matmul_shapes(spec, slice, DType::kBF16, gpu_weight_type).head.front();
  double seconds = head_passes(spec) * matmul_seconds(card, head, step.draws());
  for (const auto& [layer, count] : kinds) {
    for (const MatmulShape& shape :
         layer_matmul_shapes(spec, slice, layer, DType::kBF16, gpu_weight_type)) {
      seconds += count * matmul_seconds(card, shape, step.sequences * step.tokens);
    }
  }
  return seconds;
}

int routed_layers(const ModelSpec& spec) {
  return static_cast<int>(std::ranges::count(spec.layers, true, &LayerSpec::routed));
}

// Only the experts that some token chose are read, once in each round. Their FP8 runs at the bf16
// rate.
double experts_seconds(const ModelSpec& spec, const ModelledRank& rank, ModelledStep step) {
  if (!spec.experts) return 0;
  const ExpertShard& shard = rank.slice.own_experts();
  const double tokens =
      1.0 * step.sequences * step.tokens * rank.slice.parallelism.attention_groups();
  const double chance = 1.0 * spec.experts->routing.chosen / spec.experts->routing.experts;
  const auto weights = static_cast<double>(routed_layers(spec) * shard.experts.size() *
                                           (2 * shard.intermediate.size() * spec.hidden_size +
                                            shard.hidden.size() * spec.experts->intermediate_size));
  const double touched = 1 - std::pow(1 - chance, tokens / step.rounds);
  return ceiling(*rank.card, step.rounds * touched * static_cast<double>(rank.expert_bytes),
                 2 * weights * chance * tokens);
}

// What a half of a block brings to a rank, for each token of the rank's attention group.
struct Inflow {
  int exchanges = 0;
  double bytes = 0;

  void add(double exchanged) {
    exchanges += exchanged > 0;
    bytes += exchanged;
  }
  void add(Inflow other, int times = 1) {
    exchanges += times * other.exchanges;
    bytes += times * other.bytes;
  }
};

// Attention or an MLP, whose closing projection takes `inner` columns.
Inflow dense_inflow(const ShardLayout& layout, int64_t inner, Split split, double value_bytes) {
  Inflow inflow;
  if (split == Split::kOutputs) {
    inflow.add(static_cast<double>(inner) * value_bytes);
    inflow.add(static_cast<double>(gathered(layout.hidden)) * value_bytes);
  } else {
    // An all-reduce is a reduce-scatter and an all-gather, so it moves a row twice.
    const int64_t ranks = std::ssize(layout.hidden);
    const int64_t others = 2 * layout.hidden.back().end * (ranks - 1);
    inflow.add(static_cast<double>(others) / static_cast<double>(ranks) * value_bytes);
  }
  return inflow;
}

// That a token chooses at least one of `held` experts.
double chance_of_any(const RoutingRule& rule, double held) {
  double none = 1;
  for (int i = 0; i < rule.chosen; ++i) none *= std::max(0.0, 1 - held / (rule.experts - i));
  return 1 - none;
}

// With several sets, each rank owns an equal part of its group's tokens: it sends them to their
// experts, sums the outputs, and shares the sums with its group.
Inflow mixture_inflow(const ModelSpec& spec, const Slice& slice, DType activations) {
  const RoutingRule& rule = spec.experts->routing;
  const ExpertShard& shard = slice.own_experts();
  const Parallelism sizes = slice.parallelism;
  const auto bytes = [&](int64_t columns) {
    return static_cast<double>(bytes_of(activations, columns));
  };
  const auto held = static_cast<double>(shard.experts.size());
  const double choices = sizes.attention_groups() * rule.chosen * held / rule.experts;
  Inflow inflow;
  inflow.add(choices * bytes(spec.experts->intermediate_size - shard.intermediate.size()));
  if (sizes.expert == 1) {
    inflow.add(bytes(spec.hidden_size - shard.hidden.size()));
    return inflow;
  }
  const Records records{.chosen = rule.chosen, .dtype = activations, .columns = spec.hidden_size};
  const double foreign = (sizes.ranks() - 1.0) / sizes.tensor;  // tokens that other ranks own
  const double returned =
      rule.chosen * (bytes(spec.hidden_size) - held / rule.experts * bytes(shard.hidden.size()));
  inflow.add(foreign * chance_of_any(rule, held) * static_cast<double>(records.pitch()));
  inflow.add(returned / sizes.tensor);
  inflow.add(bytes(spec.hidden_size) * (sizes.tensor - 1) / sizes.tensor);
  return inflow;
}

RankTraffic traffic_into(const ModelSpec& spec, const Slice& slice, DType activations) {
  const ShardLayout& layout = slice.layout;
  const auto dense = [&](int64_t inner, Split split) {
    return dense_inflow(layout, inner, split, size_of(activations));
  };
  const int layers = static_cast<int>(spec.layers.size());
  const int routed = routed_layers(spec);
  Inflow inflow;
  inflow.add(dense(mixed_columns(spec, {0, gathered(layout.heads)}).size(), slice.split), layers);
  if (spec.intermediate_size > 0) {
    inflow.add(dense(gathered(layout.intermediate), slice.split), layers - routed);
  }
  if (spec.experts) inflow.add(mixture_inflow(spec, slice, activations), routed);
  if (spec.experts && spec.experts->shared_intermediate_size > 0) {
    inflow.add(dense(gathered(layout.shared_intermediate), Split::kOutputs), routed);
  }
  if (predicts(spec))
    inflow.add(static_cast<double>(bytes_of(activations, gathered(layout.hidden))));
  return {.exchanges = inflow.exchanges + (slice.ranks() > 1 ? head_passes(spec) : 0),
          .token_bytes = std::llround(inflow.bytes),
          .sampled_bytes = gathered(layout.vocab) * size_of(DType::kF32),
          .greedy_bytes = int64_t{slice.ranks() - 1} * kNominationBytes};
}

}  // namespace

RankTraffic traffic_of(const ModelSpec& spec, std::span<const ModelledRank> ranks, bool gpu) {
  RankTraffic most;
  for (const ModelledRank& rank : ranks) {
    const RankTraffic traffic = traffic_into(spec, rank.slice, gpu ? DType::kBF16 : DType::kF32);
    if (traffic.token_bytes > most.token_bytes) most = traffic;
  }
  return most;
}

StepSeconds time_step(const ModelSpec& spec, std::span<const ModelledRank> ranks, DType cache,
                      Interconnect link, ModelledStep step) {
  const std::map<int, int> kinds = kinds_of_layers(spec);
  StepSeconds seconds;
  for (const ModelledRank& rank : ranks) {
    const double compute = matmuls_seconds(spec, kinds, rank.slice, *rank.card, step) +
                           mixers_seconds(spec, rank.slice, cache, *rank.card, step) +
                           experts_seconds(spec, rank, step);
    seconds.compute = std::max(seconds.compute, compute);
  }
  const RankTraffic traffic = traffic_of(spec, ranks, true);
  const int64_t bytes = traffic.token_bytes * step.sequences * step.tokens +
                        traffic.greedy_bytes * step.draws() * head_passes(spec);
  seconds.exchange =
      traffic.exchanges * link.latency + static_cast<double>(bytes) / link.bytes_per_second;
  return seconds;
}

}  // namespace lockstep
