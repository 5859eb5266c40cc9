#pragma once

#include "base/error.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// A GPU's RopeCache turns two pairs at a time. Latent and pooled attention have limits of their
// own.
inline Status check_gpu_rope(const ModelSpec& spec) {
  const size_t rotated = 2 * spec.rope.inverse_frequencies.size();
  if (spec.latent || spec.pooled || rotated % 4 == 0) return {};
  return invalid("on a GPU, the rotated part of a head must be a multiple of 4, not {}", rotated);
}

}  // namespace lockstep
