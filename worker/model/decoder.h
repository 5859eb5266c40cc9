#pragma once

#include <vector>

#include "worker/comm/communicator.h"
#include "worker/model/caches.h"
#include "worker/model/step.h"
#include "worker/model/weights.h"

namespace lockstep {

// One rank's share of a decoder-only transformer.
class Decoder {
 public:
  Decoder(const ModelSpec& spec, Slice slice, DecoderWeights weights, Backend& backend,
          Communicator& communicator);

  // Takes the scratch for steps of `max_tokens`, and for logits of `max_rows`.
  Status reserve(int max_tokens, int max_rows, Arena& arena);

  // Runs the step's tokens through every layer.
  void forward(const Step& step, const Caches& caches) const;

  // Draws the tokens that follow the last forward(), in turns if they are many. Every rank gets the
  // same ids and scores.
  void draw(const Step& step, TokenId* ids, DrawScores* scores) const;

 private:
  // These three rewrite x.
  void norm(const float* weight, Tensor x, Tensor residual) const;
  void attention(const AttentionWeights& weights, const LayerCache& cache, ConstTensor rotations,
                 const Step& step, Tensor x) const;
  void mlp(const MlpWeights& weights, Tensor x) const;

  void linear(const LinearWeights& weights, MatmulRole role, ConstTensor x, Tensor out) const;
  // Rank r has made columns[r] of `x`. Every rank gets the whole product.
  void close(const LinearWeights& weights, MatmulRole role, Tensor x,
             std::span<const Range> columns, Tensor out) const;
  void elect(const Matmul& head, TokenId* ids) const;

  float epsilon_;
  Slice slice_;
  std::vector<Range> head_columns_, nomination_columns_;
  DecoderWeights weights_;
  Backend& backend_;
  Communicator& communicator_;

  Tensor x_, residual_, qkv_, attended_, gate_up_, activated_, last_, logits_, nominations_;
};

}  // namespace lockstep
