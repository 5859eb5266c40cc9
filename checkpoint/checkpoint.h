#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "base/dtype.h"
#include "base/error.h"
#include "base/range.h"
#include "checkpoint/model_spec.h"
#include "checkpoint/tensor_manifest.h"

namespace lockstep {

// A model's stored weights. Methods take tensors of its manifest, and are thread-safe.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  virtual DType dtype(const TensorSpec& tensor) const = 0;

  // Reads `rows` as they are stored into `out`, which has exactly their size.
  virtual Status read_rows(const TensorSpec& tensor, Range rows,
                           std::span<std::byte> out) const = 0;
};

// Reads only headers. Fails, naming the tensor or file, unless the folder's tensors are exactly
// those of manifest_of(spec) and every shard is whole.
Result<std::unique_ptr<Checkpoint>> open_checkpoint(const std::filesystem::path& folder,
                                                    const ModelSpec& spec);

}  // namespace lockstep
