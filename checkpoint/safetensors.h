#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "base/range.h"
#include "system/binary_file.h"

namespace lockstep {

inline constexpr char kSingleWeightsFile[] = "model.safetensors";
inline constexpr char kShardIndexFile[] = "model.safetensors.index.json";

struct StoredTensor {
  std::string name;
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  std::shared_ptr<const BinaryFile> file;
  Range bytes;  // from the start of the file
};

// Reads the header of a safetensors file. Its tensors must cover the rest of the file exactly.
Result<std::vector<StoredTensor>> read_safetensors(const std::filesystem::path& path);

// The files that an index names, sorted. Each is a relative path that stays inside its folder.
Result<std::vector<std::string>> read_shard_names(const std::filesystem::path& index);

}  // namespace lockstep
