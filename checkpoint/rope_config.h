#pragma once

#include "base/error.h"
#include "checkpoint/config_fields.h"
#include "checkpoint/family.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

inline constexpr double kLeastRopeFactor = 1e-6;
inline constexpr double kMostRopeFactor = 1e6;

struct Yarn {
  double theta = 0;
  double factor = 1;
  int original_positions = 0;  // the context before scaling
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;
  double amplitude = 1;
};

RopeSpec unscaled_rope(double theta, int head_dim);

// YaRN's usual amplitude.
double yarn_gain(double factor, double weight = 1);

// Scales spec.rope, and raises spec.max_positions to the extended context.
void apply_yarn(const Yarn& yarn, ModelSpec& spec);

// Sets spec.rope from the heads' sizes and spec.max_positions, and raises the latter if YaRN
// extends it. Scaling can also change the softmax scale of latent attention.
// Given spec.pooled, it sets that one's `rotary` and `rope` too.
Status read_rope(const ConfigFields& config, const Family& family, ModelSpec& spec);

}  // namespace lockstep
