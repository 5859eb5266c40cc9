#pragma once

#include <vector>

#include "checkpoint/mixture_scratch.h"
#include "worker/model/mixture.h"

namespace lockstep {

// Multiplies a batch by the experts that this rank holds.
class HeldExperts {
 public:
  explicit HeldExperts(const MixtureSetup& setup);

  Status reserve(const DecoderWeights& weights, Arena& arena);

  const MixtureScratch& scratch() const { return scratch_; }

  ExpertBatch batch(ExpertChoices choices) const {
    return {choices, shard_.experts, rule_.experts, order_};
  }

  // `batch` has been grouped, and at most `held_choices` of it are held; sharers agree on both.
  // Returns ExpertsDown::out, in this rank's ExpertShard::hidden columns.
  ConstTensor multiply(const MixtureWeights& weights, const ExpertBatch& batch, ConstTensor x,
                       int held_choices) const;

  // MixtureScratch::inputs, which only multiply() itself needs.
  std::byte* input_memory() const { return inputs_.data; }
  // MixtureScratch::outputs, which holds its result.
  std::byte* output_memory() const { return outputs_.data; }

 private:
  void activate(const MixtureWeights& weights, const ExpertBatch& batch, ConstTensor x,
                Tensor out) const;

  Backend& backend_;
  Communicator& sharers_;
  RoutingRule rule_;
  Gating gating_;
  int hidden_;
  ExpertShard shard_;
  std::vector<Range> activated_columns_;  // of each sharer
  MixtureScratch scratch_;

  int32_t* order_ = nullptr;
  Tensor inputs_, gate_up_, activated_, outputs_;
};

}  // namespace lockstep
