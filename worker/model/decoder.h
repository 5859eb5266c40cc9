#pragma once

#include <vector>

#include "worker/comm/communicator.h"
#include "worker/model/caches.h"
#include "worker/model/step.h"
#include "worker/model/weights.h"

namespace lockstep {

// One rank's share of a decoder-only transformer. Every matrix is split by outputs and the results
// are gathered, so each element is computed whole on one rank and the rank count changes no bit.
class Decoder {
 public:
  Decoder(const ModelSpec& spec, ShardLayout layout, DecoderWeights weights, Backend& backend,
          Communicator& communicator);

  // Takes the scratch for steps of `max_tokens`, and for logits() of `max_rows`.
  Status reserve(int max_tokens, int max_rows, Arena& arena);

  // Runs the step's tokens through every layer.
  void forward(const Step& step, const Caches& caches) const;

  // The float32 logits that follow `count` tokens of the last forward(), valid until the next call.
  ConstTensor logits(const int32_t* rows, int count) const;

  bool capturable() const { return communicator_.capturable(); }

 private:
  // These three rewrite x.
  void norm(const float* weight, Tensor x, Tensor residual) const;
  void attention(const AttentionWeights& weights, const LayerCache& cache, ConstTensor rotations,
                 const Step& step, Tensor x) const;
  void mlp(const MlpWeights& weights, Tensor x) const;

  void linear(const LinearWeights& weights, ConstTensor x, Tensor out) const;
  void gathered_linear(const LinearWeights& weights, ConstTensor x, Tensor out,
                       const std::vector<Range>& columns) const;

  float epsilon_;
  ShardLayout layout_;
  std::vector<Range> head_columns_;
  DecoderWeights weights_;
  Backend& backend_;
  Communicator& communicator_;
  int rank_;

  Tensor x_, residual_, qkv_, attended_, gate_up_, activated_, last_, logits_;
};

}  // namespace lockstep
