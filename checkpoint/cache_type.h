#pragma once

#include <optional>

#include "base/dtype.h"
#include "base/error.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// Whether the model can be served with this --kv-cache-dtype. Unset is the activation type.
inline Status check_cache_type(const ModelSpec& spec, std::optional<DType> type) {
  if (!spec.latent || type != DType::kE4M3) return {};
  return invalid(
      "--kv-cache-dtype fp8 is not implemented for latent attention, which this {} model has; "
      "leave the flag out",
      spec.model_type);
}

}  // namespace lockstep
