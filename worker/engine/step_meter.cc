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
    : model_(model), links_(links, synchronous), head_bytes_(stored_bytes(model.weights.head)) {
  for (const BlockWeights& block : model.weights.blocks) {
    block_bytes_ += stored_bytes(block.attention.qkv) + stored_bytes(block.attention.output);
    if (const auto& latent = block.attention.latent) {
      block_bytes_ += stored_bytes(latent->queries) + stored_bytes(latent->up);
    }
    if (block.mlp) block_bytes_ += stored_bytes(block.mlp->gate_up) + stored_bytes(block.mlp->down);
    if (block.mixture) block_bytes_ += stored_bytes(block.mixture->router);
  }
  if (const auto& predictor = model.weights.predictor) {
    block_bytes_ += stored_bytes(predictor->projection);
    head_bytes_ *= 2;
  }
  const CacheLayout& layout = model.cache_layout;
  if (layout.latent && layout.latent->index.heads > 0) {
    selected_bytes_ = std::ssize(layout.group_of_layer) * bytes_of(cache, layout.latent->row());
  }
  for (int group = 0; group < std::ssize(layout.groups); ++group) {
    position_bytes_.push_back(layout.page_bytes(group, cache) / kPageTokens - selected_bytes_);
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
  for (const StepSequence& sequence : plan.sequences) record.cache_bytes += cache_bytes(sequence);
}

// Each position that any of its tokens attends to, once. Tokens' selections are taken to differ.
// A recurrent state is read once, unless it is the empty one.
int64_t StepMeter::cache_bytes(const StepSequence& sequence) const {
  if (sequence.tokens.empty()) return 0;
  int64_t bytes = sequence.position > 0 ? model_.cache_layout.state_bytes() : 0;
  for (size_t group = 0; group < position_bytes_.size(); ++group) {
    const int window = model_.cache_layout.groups[group].window;
    const int earlier = window == 0 ? sequence.position : std::min(sequence.position, window - 1);
    bytes += (earlier + std::ssize(sequence.tokens)) * position_bytes_[group];
  }
  if (const auto& latent = model_.cache_layout.latent) {
    const int64_t tokens = std::ssize(sequence.tokens);
    bytes +=
        std::min(sequence.position + tokens, tokens * latent->index.selected) * selected_bytes_;
  }
  return bytes;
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
