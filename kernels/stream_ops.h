#pragma once

#include "kernels/latent_ops.h"

// Hyper-connections: a token has several residual streams. ops.h says what holds for all ops.

namespace lockstep {

struct StreamShape {
  int streams = 0;
  int hidden = 0;
  int iterations = 0;

  // A token's weights: one `pre` and one `post` for each stream, and a square `comb`.
  constexpr int mixes() const { return streams * (2 + streams); }

  bool operator==(const StreamShape&) const = default;
};

// The last of a model's has only `pre`: `streams` rows and biases, and one scale. No queued op may
// be writing any of them.
struct StreamWeights {
  const float* projection = nullptr;  // [mixes, streams * hidden], on 16 bytes
  const float* bias = nullptr;        // [mixes]
  const float* scales = nullptr;      // for pre, post and comb
};

enum class StreamStage : uint8_t {
  kFirst,    // every stream starts as x
  kBetween,  // two halves of layers
  kLast,     // nothing will be added again, so `mixes` may end up holding anything
};

// Adds the output of one half of a layer to the streams, and makes the input of the next.
//
//   streams[k] = round(post[k] * x + sum over j of comb[j, k] * streams[j]), by the last `mixes`
//   logits = projection * all streams / sqrt(their mean square + norm_epsilon), scaled and biased
//   pre = sigmoid + epsilon, post = 2 * sigmoid, comb = the softmax of each row + epsilon
//   comb's columns are divided by their sums + epsilon; then rows and columns, iterations - 1 times
//   out = round(sum over k of pre[k] * streams[k])
struct MixStreams {
  StreamShape shape;
  StreamStage stage = StreamStage::kBetween;
  ConstTensor x;   // [tokens, hidden]; rows of this, `streams` and `out` are on 16 bytes
  Tensor streams;  // [tokens, streams * hidden]
  Tensor mixes;    // [tokens, shape.mixes()] float32: pre, post and comb, kept for the next op
  StreamWeights weights;
  float epsilon = 0;
  float norm_epsilon = 0;
  OpScratch scratch;
  Tensor out;  // [tokens, hidden]; not x
};

}  // namespace lockstep
