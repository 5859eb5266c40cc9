#pragma once

#include <limits>

namespace lockstep {

// How an MLP joins its gate and up: clipped_up * g * sigmoid(sharpness * g), where g is the clipped
// gate. The defaults give SwiGLU. NaN passes through both clips.
struct Gating {
  float limit = std::numeric_limits<float>::infinity();
  float sharpness = 1;
  float up_offset = 0;

  constexpr float clipped_gate(float gate) const { return gate > limit ? limit : gate; }

  // Subtracting keeps the sign of a zero where there is no offset.
  constexpr float clipped_up(float up) const {
    return (up > limit ? limit : up < -limit ? -limit : up) - (0 - up_offset);
  }

  bool operator==(const Gating&) const = default;
};

}  // namespace lockstep
