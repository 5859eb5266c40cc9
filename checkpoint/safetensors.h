#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "checkpoint/stored_tensor.h"

namespace lockstep {

inline constexpr char kSingleWeightsFile[] = "model.safetensors";
inline constexpr char kShardIndexFile[] = "model.safetensors.index.json";

// Whether the files of a folder or repository include one of those two.
bool names_safetensors(std::span<const std::string> names);

// Reads the header of a safetensors file. Its tensors must cover the rest of the file exactly.
Result<std::vector<StoredTensor>> read_safetensors(const std::filesystem::path& path);

// The files that an index names, sorted. Each is a relative path that stays inside its folder.
Result<std::vector<std::string>> read_shard_names(const std::filesystem::path& index);

}  // namespace lockstep
