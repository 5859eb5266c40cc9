#pragma once

#include <memory>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "kernels/backend.h"

namespace lockstep {

// Where weights come from. A rank asks only for the rows that it holds.
class WeightSource {
 public:
  // Decides the scale of dummy values.
  enum class Use { kMatrix, kNorm, kBias };

  virtual ~WeightSource() = default;

  virtual DType dtype(const TensorSpec& tensor) const = 0;

  // Queues the writing of `rows` to the dense tensor `out`, converted to its type.
  virtual Status read(const TensorSpec& tensor, Use use, Range rows, Tensor out) = 0;
};

// Streams through two small staging buffers, so host memory does not grow with the model.
Result<std::unique_ptr<WeightSource>> checkpoint_weights(Backend& backend,
                                                         std::unique_ptr<Checkpoint> checkpoint);

// Generated on the device from each tensor's name and each element's global index, so that shards
// agree and no disk is needed.
std::unique_ptr<WeightSource> dummy_weights(Backend& backend, DType dtype);

}  // namespace lockstep
