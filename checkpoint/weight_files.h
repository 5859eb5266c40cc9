#pragma once

#include <filesystem>
#include <vector>

#include "base/error.h"
#include "checkpoint/safetensors.h"

namespace lockstep {

// The files that hold a folder's weights: model.safetensors, or else those that its index names.
// All of them exist. Other files, such as Mistral's consolidated.safetensors, are not weights.
Result<std::vector<std::filesystem::path>> weight_files(const std::filesystem::path& folder);

Result<StoredTensors> read_stored_tensors(const std::filesystem::path& folder);

// Whether the folder has readable weights, with both an embedding and a head, and these differ.
bool stores_distinct_head(const std::filesystem::path& folder, const std::string& embedding_name);

}  // namespace lockstep
