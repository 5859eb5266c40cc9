#pragma once

#include "checkpoint/model_spec.h"

namespace lockstep {

// Mamba-3 with six heads in two groups. Its chunks do not divide a page.
inline ModelSpec mimo_spec() {
  ModelSpec spec{.model_type = "test",
                 .vocab_size = 1003,
                 .hidden_size = 96,
                 .intermediate_size = 128,
                 .heads = 6,
                 .kv_heads = 1,
                 .head_dim = 32,
                 .max_positions = 1536,
                 .norm_epsilon = 1e-5f,
                 .layers = {{}, {}}};
  spec.recurrent = {.groups = 2,
                    .state = 64,
                    .rank = 4,
                    .angles = 16,
                    .chunk = 12,
                    .mimo = true,
                    .out_norm = true,
                    .a_floor = 1e-4f,
                    .norm_epsilon = 1e-5f};
  return spec;
}

// With no MLP.
inline ModelSpec siso_spec() {
  ModelSpec spec = mimo_spec();
  spec.intermediate_size = 0;
  spec.recurrent = {
      .groups = 1, .state = 64, .angles = 32, .chunk = 64, .a_floor = 1e-4f, .norm_epsilon = 1e-5f};
  return spec;
}

}  // namespace lockstep
