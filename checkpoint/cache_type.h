#pragma once

#include <optional>

#include "base/dtype.h"
#include "base/error.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// Whether the model can be served with this --kv-cache-dtype. Unset is the activation type.
inline Status check_cache_type(const ModelSpec& spec, std::optional<DType> type) {
  const char* attention = spec.latent       ? "latent"
                          : spec.pooled     ? "pooled"
                          : spec.key_blocks ? "block-sparse"
                                            : nullptr;
  if (!attention || type != DType::kE4M3) return {};
  return invalid(
      "--kv-cache-dtype fp8 is not implemented for {} attention, which this {} model has; "
      "leave the flag out",
      attention, spec.model_type);
}

}  // namespace lockstep
