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

// What a layer's keys and values are divided by, to be cached as e4m3.
struct CacheScales {
  float key = 1;
  float value = 1;
};

// A model's stored weights. Methods take tensors of its manifest, and are thread-safe.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  virtual DType dtype(const TensorSpec& tensor) const = 0;

  // Reads `rows`, in dtype(), into `out`, which has exactly their size. Rows are in the order that
  // transformers has, and the codes that pad a last block are zero.
  virtual Status read_rows(const TensorSpec& tensor, Range rows,
                           std::span<std::byte> out) const = 0;

  virtual CacheScales cache_scales(int /*layer*/) const { return {}; }
};

// Reads only headers and scales. Fails, naming the tensor or file, unless the model's tensors are
// exactly those of manifest_of(spec) and every file is whole. `model` is from locate_model().
Result<std::unique_ptr<Checkpoint>> open_checkpoint(const std::filesystem::path& model,
                                                    const ModelSpec& spec);

// A config only suggests the matrices' types. These are the ones in the files.
ModelSpec with_stored_types(ModelSpec spec, const Checkpoint& checkpoint);

}  // namespace lockstep
