#pragma once

#include <memory>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "kernels/backend.h"

namespace lockstep {

// Dummy values are uniform within `spread` of `centre`.
struct DummyRange {
  float centre = 0;
  float spread = 0;
};

// Where weights come from. A rank asks only for the part that it holds.
class WeightSource {
 public:
  struct Corner {
    int64_t row = 0;
    int64_t column = 0;
  };

  virtual ~WeightSource() = default;

  // Starts to write the rows `place` of `out`, converted or quantised to its type, from the part of
  // `tensor` that starts at `corner`. `out` is from Arena::weight(); if blocked, whole blocks.
  virtual Status read(const TensorSpec& tensor, DummyRange dummy, Corner corner, Tensor out,
                      Range place) = 0;

  // Waits for every read. Call it even after a failure, before their targets are freed.
  virtual Status finish() = 0;

  virtual CacheScales cache_scales(int layer) const = 0;

  // Whether reads give values from their DummyRange.
  virtual bool is_dummy() const { return false; }
};

// Several threads read into a ring of small buffers, so host memory does not grow with the model.
Result<std::unique_ptr<WeightSource>> checkpoint_weights(Backend& backend,
                                                         std::unique_ptr<Checkpoint> checkpoint);

// Generated on the device from each tensor's name and each element's global index, so that shards
// agree and no disk is needed.
std::unique_ptr<WeightSource> dummy_weights(Backend& backend);

}  // namespace lockstep
