#pragma once

#include <span>
#include <string_view>

#include "checkpoint/stored_tensor.h"

namespace lockstep {

// The scales of a matrix of StoredAs::kFp4Pairs, or of a stack of them: a power of two for each 32
// values of a row. They are a sixteenth of the codes' size, so they stay in their file.
class Fp4Scales {
 public:
  // Removes them from `stored`, where the matrix becomes kMXFP4 of the wanted shape.
  static Result<Fp4Scales> take(StoredTensors& stored, const TensorSpec& wanted,
                                std::string_view described_by);

  // Reads rows of the matrix as kMXFP4 blocks, which have the same codes and scales.
  Status read_rows(const StoredTensor& matrix, Range rows, std::span<std::byte> out) const;

 private:
  StoredTensor scales_;
};

}  // namespace lockstep
