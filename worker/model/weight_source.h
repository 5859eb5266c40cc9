#pragma once

#include <memory>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "kernels/backend.h"

namespace lockstep {

// Where weights come from. A rank asks only for the part that it holds.
class WeightSource {
 public:
  // Decides the scale of dummy values.
  enum class Use { kMatrix, kNorm, kBias };

  struct Corner {
    int64_t row = 0;
    int64_t column = 0;
  };

  virtual ~WeightSource() = default;

  virtual DType dtype(const TensorSpec& tensor) const = 0;

  // Queues the writing of the dense tensor `out`, converted to its type, from the block of `tensor`
  // that starts at `corner`.
  virtual Status read(const TensorSpec& tensor, Use use, Corner corner, Tensor out) = 0;
};

// Streams through two small staging buffers, so host memory does not grow with the model.
Result<std::unique_ptr<WeightSource>> checkpoint_weights(Backend& backend,
                                                         std::unique_ptr<Checkpoint> checkpoint);

// Generated on the device from each tensor's name and each element's global index, so that shards
// agree and no disk is needed.
std::unique_ptr<WeightSource> dummy_weights(Backend& backend, DType dtype);

}  // namespace lockstep
