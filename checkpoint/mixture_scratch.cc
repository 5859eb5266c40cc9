#include "checkpoint/mixture_scratch.h"

#include <algorithm>

#include "checkpoint/tensor_manifest.h"

namespace lockstep {
namespace {

constexpr int64_t kIndexBytes = 32;   // for each choice, expert or rank, at most
constexpr int64_t kRecordBytes = 32;  // besides its choices and activation, at most
constexpr int64_t kChoiceBytes = 8;

bool has_gates_apart(const ModelSpec& spec) {
  if (spec.matrix_types.empty()) return false;
  return std::ranges::any_of(manifest_of(spec).layers, [](const LayerTensors& layer) {
    return layer.mixture && layer.mixture->gate.dtype != layer.mixture->up.dtype;
  });
}

}  // namespace

MixtureScratch mixture_scratch(const ModelSpec& spec, Parallelism parallelism,
                               const ExpertShard& shard, DType activations, int max_tokens) {
  const ExpertsSpec& experts = spec.experts.value();
  const RoutingRule& rule = experts.routing;
  const auto row = [&](int64_t columns) { return bytes_of(activations, round_up(columns, 8)); };
  const bool dispatches = parallelism.expert > 1;

  MixtureScratch scratch;
  scratch.batch_tokens = dispatches ? round_up(max_tokens, parallelism.ranks()) : max_tokens;
  const int64_t tokens = scratch.batch_tokens;
  const int64_t choices = tokens * rule.chosen;
  scratch.inputs = choices * row(spec.hidden_size);
  scratch.outputs = choices * row(dispatches ? spec.hidden_size : shard.hidden.size());
  scratch.activated = choices * row(experts.intermediate_size);
  if (dispatches) {
    const int64_t record = kRecordBytes + rule.chosen * kChoiceBytes + row(spec.hidden_size);
    // A token has a record for each set at most, and a message without any takes the room of one.
    const int64_t sent = tokens * std::min(rule.chosen, parallelism.expert) + parallelism.expert;
    scratch.outputs = std::max(scratch.outputs, sent * record);
    scratch.inbox = tokens * record;
  }

  const int64_t loads = std::ssize(spec.layers) * shard.experts.size();
  scratch.other = tokens * bytes_of(DType::kF32, round_up(rule.experts, 8)) +
                  (choices + loads + rule.experts + parallelism.ranks()) * kIndexBytes;
  if (experts.shared_intermediate_size > 0) scratch.other += tokens * row(spec.hidden_size);
  if (has_gates_apart(spec)) scratch.other += choices * row(2 * shard.intermediate.size());
  return scratch;
}

}  // namespace lockstep
