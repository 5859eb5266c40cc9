#pragma once

#include <optional>

#include "checkpoint/model_spec.h"
#include "kernels/stream_ops.h"
#include "worker/model/arena.h"
#include "worker/model/step.h"

namespace lockstep {

// The place before, between or after the halves of layers.
struct Junction {
  StreamStage stage = StreamStage::kBetween;
  StreamWeights streams;
  const float* norm = nullptr;
};

// What each token carries through the layers: one sum, or several streams. At a junction it takes
// in what the half before left in `x`, and leaves the next half's input there.
class Residual {
 public:
  Residual(const ModelSpec& spec, Backend& backend);

  Status reserve(Tensor x, Arena& arena);

  // Where the tokens must be for the first junction.
  Tensor entry(int tokens) const { return (spec_ ? x_ : sum_).first_rows(tokens); }

  // Queues all of a junction but its last op, which the caller may fuse with what follows.
  AddNorm join(const Junction& junction, const Step& step) const;

  // The whole junction, where it is a single op that can be fused with what comes before.
  std::optional<AddNorm> as_one_op(const Junction& junction, const Step& step) const {
    return spec_ ? std::nullopt : std::optional(join(junction, step));
  }

 private:
  Backend& backend_;
  std::optional<StreamsSpec> spec_;
  float epsilon_;
  Tensor x_, sum_, streams_, mixes_;
};

}  // namespace lockstep
