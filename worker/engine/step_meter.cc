#include "worker/engine/step_meter.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

int64_t stored_bytes(ConstTensor matrix) {
  return matrix.rows * bytes_of(matrix.dtype, matrix.columns);
}

int64_t stored_bytes(const LinearWeights& weights) {
  int64_t bytes = 0;
  for (const ConstTensor& matrix : weights.matrices) bytes += stored_bytes(matrix);
  return bytes;
}

int64_t bytes_of_one_expert(const MixtureWeights& weights) {
  int64_t bytes = 0;
  for (const ExpertMatrix* matrix : {&weights.gate, &weights.up, &weights.down}) {
    bytes += matrix->outputs * bytes_of(matrix->weight.dtype, matrix->weight.columns);
  }
  return bytes;
}

}  // namespace

StepMeter::StepMeter(const LoadedModel& model, DType cache, Communicators links, bool synchronous)
    : model_(model),
      links_(links, synchronous),
      head_bytes_(stored_bytes(model.weights.head)),
      cache_reads_(model.spec, model.cache_layout, cache) {
  for (const BlockWeights& block : model.weights.blocks) {
    block_bytes_ += stored_bytes(block.attention.qkv) + stored_bytes(block.attention.output);
    if (const auto& latent = block.attention.latent) {
      block_bytes_ += stored_bytes(latent->queries) + stored_bytes(latent->up);
    }
    if (const auto& pooled = block.attention.pooled) {
      block_bytes_ += stored_bytes(pooled->queries) + stored_bytes(pooled->output_down);
    }
    if (block.mlp) block_bytes_ += stored_bytes(block.mlp->gate_up) + stored_bytes(block.mlp->down);
    if (block.mixture) block_bytes_ += stored_bytes(block.mixture->router);
  }
  if (const auto& predictor = model.weights.predictor) {
    block_bytes_ += stored_bytes(predictor->projection);
    head_bytes_ *= 2;
  }
}

void StepMeter::begin(const StepPlan& plan, const StepShape& shape) {
  ++begun_;
  newest() = {.launched = Clock::now(), .pulse = std::ranges::max(shape.tokens) == 0};
  const int tokens = shape.tokens[model_.slice.group()];
  StepRecord& record = newest().record;
  record.decode = shape.decoding;
  record.tokens = model_.slice.rank == 0 ? tokens : 0;
  record.weight_bytes = (tokens > 0 ? block_bytes_ : 0) + (plan.draws.empty() ? 0 : head_bytes_);
  for (const StepSequence& sequence : plan.sequences) {
    record.cache_bytes += cache_reads_.bytes(sequence.position, std::ssize(sequence.tokens));
  }
}

void StepMeter::replayed(const LinkUses& graph) {
  newest().record.replayed = true;
  links_.repeat(graph);
}

void StepMeter::queued() { newest().record.links = links_.take(); }

// With two in flight, a step waits in the queue for the one before it. That wait is not its own.
void StepMeter::finished() {
  Pending& step = pending_[finished_++ % kMaxStepsInFlight];
  const Clock::time_point now = Clock::now();
  step.record.time = now - std::max(step.launched, std::exchange(last_finish_, now));
  if (metrics_ && !step.pulse) metrics_->count_step(step.record);
}

void StepMeter::note_expert_loads(std::span<const LayerLoads> layers) {
  if (!metrics_) return;
  int64_t total = 0;
  for (const LayerLoads& loads : layers) {
    const int64_t each = bytes_of_one_expert(model_.weights.blocks[loads.layer].mixture.value());
    for (const ExpertLoad& load : loads.experts) total += load.reads * each;
  }
  metrics_->count_expert_bytes(total - std::exchange(expert_bytes_, total));
}

}  // namespace lockstep
