#pragma once

#include <cmath>

#include "checkpoint/model_spec.h"

// The models with an indexer, in the smallest geometries that a GPU takes.

namespace lockstep {

inline RopeSpec falling_rope(int rotary, float ratio) {
  RopeSpec rope;
  for (int i = 0; i < rotary / 2; ++i) {
    rope.inverse_frequencies.push_back(std::pow(ratio, static_cast<float>(i)));
  }
  return rope;
}

// Latent attention with five heads. After a dense layer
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
  spec.rope = falling_rope(spec.latent->rotary, 0.6f);
  return spec;
}

// As MiniMax-M3. After a dense layer come two that attend to 3 blocks of 16 keys.
inline ModelSpec key_block_spec() {
  const LayerSpec sparse{.routed = true, .indexes = true};
  ModelSpec spec{.model_type = "test",
                 .vocab_size = 1003,
                 .hidden_size = 128,
                 .intermediate_size = 192,
                 .heads = 6,
                 .kv_heads = 2,
                 .head_dim = 64,
                 .max_positions = 768,
                 .norm_epsilon = 1e-6f,
                 .rope = falling_rope(32, 0.6f),
                 .layers = {{}, sparse, sparse},
                 .key_blocks = KeyBlockSpec{.head_dim = 64, .block = 16, .selected = 3, .local = 1},
                 .gating = {.limit = 1.5f, .sharpness = 1.702f, .up_offset = 1},
                 .norm_offset = 1,
                 .qk_norm = true};
  spec.experts = {.routing = {.experts = 6, .chosen = 2, .scoring = Scoring::kSigmoid, .scale = 2},
                  .intermediate_size = 64,
                  .shared_intermediate_size = 64,
                  .correction_bias = true};
  return spec;
}

// As DeepSeek V4, with a window of 24: a hashed layer with nothing else, one that selects 12 rows
// pooled from 4 tokens, and one with rows pooled from 32.
inline ModelSpec pooled_spec() {
  ModelSpec spec{.model_type = "test",
                 .vocab_size = 1003,
                 .hidden_size = 128,
                 .heads = 6,
                 .kv_heads = 1,
                 .head_dim = 128,
                 .max_positions = 768,
                 .norm_epsilon = 1e-6f,
                 .rope = falling_rope(32, 0.6f),
                 .layers = {{.window = 24, .routed = true, .hashed = true},
                            {.window = 24, .routed = true, .indexes = true, .pooling = 4},
                            {.window = 24, .routed = true, .pooling = 32}},
                 .streams = StreamsSpec{.count = 4, .iterations = 5, .epsilon = 1e-6f},
                 .gating = {.limit = 1.5f}};
  spec.pooled = {.query_rank = 64,
                 .rotary = 32,
                 .output_groups = 3,
                 .output_rank = 64,
                 .indexer = {.heads = 8, .head_dim = 64, .selected = 12, .interleaved = true},
                 .rope = falling_rope(32, 0.5f)};
  spec.experts = {
      .routing = {.experts = 6, .chosen = 2, .scoring = Scoring::kSqrtSoftplus, .scale = 1.5f},
      .intermediate_size = 64,
      .shared_intermediate_size = 64,
      .correction_bias = true};
  return spec;
}

// The same model, where the indexer takes all that a token can see.
inline ModelSpec selecting_everything(ModelSpec spec) {
  if (spec.latent) spec.latent->indexer->selected = spec.max_positions;
  if (spec.key_blocks) spec.key_blocks->selected = spec.max_positions / spec.key_blocks->block;
  if (spec.pooled) spec.pooled->indexer.selected = spec.max_positions;
  return spec;
}

}  // namespace lockstep
