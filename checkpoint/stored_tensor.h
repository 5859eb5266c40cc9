#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "base/range.h"
#include "checkpoint/tensor_manifest.h"
#include "system/binary_file.h"

namespace lockstep {

// A tensor in a file of any format. It is read with pread instead of mapped, so a file that shrinks
// or a failing disk gives an error rather than SIGBUS, and weights never count toward the process's
// memory.
struct StoredTensor {
  std::string name;
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  std::shared_ptr<const BinaryFile> file;
  Range bytes;  // from the start of the file
  // Its bytes, for which `dtype` is kE4M3, are really E8M0: biased powers of two. Only scales are.
  bool exponents = false;

  // Of a vector, a matrix or a stack of matrices that is not empty. A vector's rows are its values.
  int64_t rows() const { return shape.size() == 3 ? shape[0] * shape[1] : shape[0]; }
  int64_t row_bytes() const { return bytes.size() / rows(); }
  // `out` has exactly the rows' size.
  Status read_rows(Range rows, std::span<std::byte> out) const;

  // Of a type that is not blocked.
  int64_t values() const { return bytes.size() / size_of(dtype); }
  Result<std::vector<float>> read_values(Range values) const;

  // `why` continues a sentence that begins with the tensor's name.
  Failure refuse(std::string_view why) const;
};

using StoredTensors = std::map<std::string, StoredTensor>;

bool has_prefix(const StoredTensors& stored, const std::string& prefix);

// Adds one file's tensors. A name that is already there is refused.
Status add_tensors(StoredTensors& all, std::span<const StoredTensor> tensors);

// `described_by` names what the wanted shape follows from.
Status check_shape(const StoredTensor& stored, const TensorSpec& wanted,
                   std::string_view described_by);

// Fails, naming a tensor, unless `stored` has exactly the wanted names and shapes.
Status check_tensors(const StoredTensors& stored, std::span<const TensorSpec> wanted,
                     const std::filesystem::path& model, std::string_view described_by);

}  // namespace lockstep
