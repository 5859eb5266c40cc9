#pragma once

#include <span>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/stored_tensor.h"

// FP8 checkpoints keep their scales in tensors of their own. Each function here that takes some
// removes them from `stored`.

namespace lockstep {

// The scales of an e4m3 matrix, or of a stack of them: one for each tile of a matrix. A tile is as
// wide as the matrix or as a kFP8 block.
class WeightScales {
 public:
  static Result<WeightScales> take(StoredTensors& stored, const std::string& matrix_name);

  // Reads rows of the matrix as kFP8 blocks.
  Status read_rows(const StoredTensor& matrix, Range rows, std::span<std::byte> out) const;

 private:
  std::vector<float> scales_;  // [matrices, tiles down, tiles_across_]
  int64_t tile_rows_ = 1;
  int64_t tiles_across_ = 1;
};

// One for each layer.
Result<std::vector<CacheScales>> take_cache_scales(StoredTensors& stored, int layers);

// Drops what we knowingly leave unused: fixed scales for activations, which get one for each token
// instead, and zero points that are zero.
Status drop_unused_scales(StoredTensors& stored);

}  // namespace lockstep
