#pragma once

namespace lockstep {

// The penalties of LogitRules. Kernels read this struct as it is.
struct Penalties {
  float repetition = 1;
  float frequency = 0;
  float presence = 0;

  bool operator==(const Penalties&) const = default;
};

}  // namespace lockstep
