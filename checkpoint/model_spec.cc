#include "checkpoint/model_spec.h"

#include <algorithm>

#include "base/check.h"
#include "checkpoint/tensor_manifest.h"

namespace lockstep {

bool has_blocked_weights(const ModelSpec& spec) {
  return std::ranges::any_of(spec.matrix_types,
                             [](const auto& entry) { return is_blocked(entry.second); });
}

Result<ModelSpec> with_quantization(ModelSpec spec, std::optional<DType> type) {
  if (!type) return spec;
  LS_CHECK(type == DType::kQ8_0 || type == DType::kFP8);
  for (const auto& [name, stored] : spec.matrix_types) {
    if (!is_blocked(stored) || stored == *type) continue;
    return invalid("--quantization {} needs unquantised weights, but {} is already {}",
                   name_of(*type), name, name_of(stored));
  }
  // What a quantised model leaves in floats, its maker left so on purpose.
  if (has_blocked_weights(spec)) return spec;
  for (const TensorSpec& tensor : manifest_of(spec).all()) {
    const bool fits = type == DType::kFP8
                          ? tensor.name != kEmbeddingName && tensor.name != kHeadName
                          : tensor.columns() % format_of(*type).values == 0;
    if (tensor.is_matrix() && tensor.role != TensorRole::kRouter && fits) {
      spec.matrix_types[tensor.name] = *type;
    }
  }
  return spec;
}

}  // namespace lockstep
