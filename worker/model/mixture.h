#pragma once

#include <memory>
#include <optional>

#include "worker/model/communicators.h"
#include "worker/model/step.h"
#include "worker/model/weights.h"

namespace lockstep {

struct RoutedLayer {
  const MixtureWeights& weights;
  ExpertLoad* loads = nullptr;  // [held experts]
};

// What a Mixture is built from. All that it refers to outlives the Mixture.
struct MixtureSetup {
  const ModelSpec& spec;
  const Slice& slice;
  const DecoderWeights& weights;
  Backend& backend;
  Communicators communicators;
  int max_tokens = 0;  // of one attention group in a step
};

// One rank's part in the routed layers, one at a time. docs/experts.md has the whole picture.
class Mixture {
 public:
  virtual ~Mixture() = default;

  // Runs `norm`, and routes the tokens that it gives.
  virtual void route(const RoutedLayer& layer, const Step& step, const AddNorm& norm) = 0;

  // Replaces those tokens, `x`, with the layer's output, and runs any `norm` of that. If there is a
  // `shared` expert's output, each rank of the group has made its ShardLayout::hidden columns.
  virtual void apply(const RoutedLayer& layer, const Step& step, Tensor shared, Tensor x,
                     const std::optional<AddNorm>& norm) = 0;

  // In place of those two, when this rank's group has no tokens.
  virtual void assist(const RoutedLayer& layer, const Step& step) = 0;
};

// For one set of experts. Every rank has every token, so none travels.
Result<std::unique_ptr<Mixture>> local_mixture(const MixtureSetup& setup, Arena& arena);

// For several sets.
Result<std::unique_ptr<Mixture>> dispatching_mixture(const MixtureSetup& setup, Arena& arena);

}  // namespace lockstep
