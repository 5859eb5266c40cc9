#pragma once

#include "base/engine.h"
#include "kernels/plan/matmul_shape.h"

// What a backend is told before a model runs.

namespace lockstep {

// What the user allows the planner to choose.
struct KernelPolicy {
  Numerics numerics = Numerics::kExact;
  Admission admission = Admission::kStable;
  VendorUse vendor = VendorUse::kTuned;

  bool operator==(const KernelPolicy&) const = default;
};

constexpr KernelPolicy policy_of(const EngineOptions& options) {
  return {options.numerics, options.admission, options.vendor};
}

// A matmul that will run with up to `max_tokens` rows.
struct MatmulWorkload {
  MatmulShape shape;
  int max_tokens = 0;
};

}  // namespace lockstep
