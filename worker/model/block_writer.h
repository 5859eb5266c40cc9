#pragma once

#include <cstdint>

#include "base/error.h"
#include "kernels/backend.h"
#include "worker/model/arena.h"

namespace lockstep {

// Weights are loaded in pieces of at most this size. The widest row that a model may have fits.
inline constexpr int64_t kStageBytes = 8 << 20;

// Fills blocked weights by way of a little device memory, which it takes when first used. The
// backend's queue is in order, so one piece may be staged while the last is still queued.
class BlockWriter {
 public:
  explicit BlockWriter(Backend& backend) : backend_(backend), memory_(backend) {}
  ~BlockWriter();

  // Room for rows in the layout that checkpoints have. Neither they nor their blocks may be larger
  // than kStageBytes.
  Result<Tensor> stage(DType dtype, int rows, int columns);

  // Queues the writing of staged rows into `weight`. They are quantised if they are not blocked.
  void store(ConstTensor staged, Tensor weight, int first_row);

 private:
  Backend& backend_;
  Arena memory_;
  std::byte* values_ = nullptr;
  std::byte* blocks_ = nullptr;
};

}  // namespace lockstep
