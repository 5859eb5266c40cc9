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

// What a tensor's bytes are, where no DType says it.
enum class StoredAs : uint8_t {
  kDType,
  kExponents,  // E8M0: biased powers of two. Only scales are, and their `dtype` is kE4M3.
  kFp4Pairs,   // two E2M1 codes in each byte. Only experts are, and their `dtype` is kE4M3.
  kInt32,      // Only tables of experts are either of these, which read as their `dtype`, kF32.
  kInt64,
};

// A tensor in a file of any format. It is read with pread instead of mapped, so a file that shrinks
// or a failing disk gives an error rather than SIGBUS, and weights never count toward the process's
// memory.
struct StoredTensor {
  std::string name;
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  std::shared_ptr<const BinaryFile> file;
  Range bytes;  // from the start of the file
  StoredAs stored_as = StoredAs::kDType;

  // Of a vector, a matrix or a stack of matrices that is not empty. A vector's rows are its values.
  int64_t rows() const { return shape.size() == 3 ? shape[0] * shape[1] : shape[0]; }
  int64_t row_bytes() const { return bytes.size() / rows(); }
  // `out` has exactly the rows' size. Integers are read only as a vector.
  Status read_rows(Range rows, std::span<std::byte> out) const;

  // Of a type that is not blocked.
  int value_bytes() const { return stored_as == StoredAs::kInt64 ? 8 : size_of(dtype); }
  int64_t values() const { return bytes.size() / value_bytes(); }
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
