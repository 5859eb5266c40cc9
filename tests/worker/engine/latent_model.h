#pragma once

#include <cmath>

#include "checkpoint/model_spec.h"

namespace lockstep {

// Latent attention in the smallest geometry that a GPU takes, with five heads. After a dense layer
// come a routed one that reuses its selection of 24 positions, and one with an indexer of its own.
// with_speculation() adds a predictor.
inline ModelSpec latent_spec() {
  ModelSpec spec{.model_type = "test",
                 .vocab_size = 1003,
                 .hidden_size = 128,
                 .intermediate_size = 192,
                 .heads = 5,
                 .kv_heads = 1,
                 .head_dim = 32,
                 .max_positions = 768,
                 .norm_epsilon = 1e-5f,
                 .layers = {{.indexes = true}, {.routed = true}, {.routed = true, .indexes = true}},
                 .qkv_bias = true,
                 .output_bias = true};
  spec.experts = {.routing = {.experts = 6, .chosen = 2, .scoring = Scoring::kSigmoid, .scale = 2},
                  .intermediate_size = 64,
                  .shared_intermediate_size = 64,
                  .correction_bias = true};
  spec.latent = {.query_rank = 64,
                 .latent = 128,
                 .plain = 16,
                 .rotary = 32,
                 .interleaved = true,
                 .softmax_scale = 0.3f,
                 .norm_epsilon = 1e-6f,
                 .indexer = IndexerSpec{.heads = 8, .head_dim = 64, .selected = 24}};
  spec.predictor = {.routed = true, .indexes = true, .predicts = true};
  for (int i = 0; i < spec.latent->rotary / 2; ++i) {
    spec.rope.inverse_frequencies.push_back(std::pow(0.6f, static_cast<float>(i)));
  }
  return spec;
}

}  // namespace lockstep
