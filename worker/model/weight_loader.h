#pragma once

#include <optional>
#include <span>
#include <vector>

#include "worker/model/block_parts.h"

namespace lockstep {

inline constexpr DummyRange kNormRange{.centre = 1, .spread = 0.1f};
inline constexpr DummyRange kBiasRange{.spread = 0.1f};

// A matrix of this spread keeps the variance of its input, so deep models stay finite.
DummyRange preserving_range(int64_t inputs);
inline DummyRange matrix_range(const TensorSpec& matrix) {
  return preserving_range(matrix.columns());
}

// Makes room for parts of tensors in an arena, and starts to read them. An absent vector is null.
class WeightLoader {
 public:
  WeightLoader(WeightSource& source, Backend& backend, Arena& arena, float norm_offset)
      : source_(source), backend_(backend), arena_(arena), norm_offset_(norm_offset) {}

  const WeightSource& source() const { return source_; }

  // Rows that a matrix of this type keeps together.
  int tile_rows(DType held) const;
  bool can_cut(const ConstTensor& matrix, Range rows) const;

  Result<ConstTensor> rows_of(const TensorSpec& tensor, Range rows, DummyRange dummy);
  Result<LinearWeights> linear(std::span<const LinearPart> parts);
  Result<ExpertMatrix> experts(const TensorSpec& tensor, Range held, Range outputs);
  Result<const float*> floats(const std::optional<TensorSpec>& tensor, DummyRange dummy);
  Result<const float*> floats(const TensorSpec& tensor, Range rows, DummyRange dummy);
  Result<const float*> norm(const std::optional<TensorSpec>& tensor);

  // Refuses a table that is not as ExpertTable needs it.
  Result<ConstTensor> expert_table(const TensorSpec& tensor, const RoutingRule& rule);

 private:
  Result<ConstTensor> matrix(const PartStack& stack);
  Result<const float*> bias(std::span<const LinearPart> parts, int outputs);
  // These two wait for the device.
  Result<std::vector<float>> on_host(const TensorSpec& tensor, DummyRange dummy);
  Result<const float*> upload(std::span<const float> values);

  WeightSource& source_;
  Backend& backend_;
  Arena& arena_;
  float norm_offset_;
};

}  // namespace lockstep
