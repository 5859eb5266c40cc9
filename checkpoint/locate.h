#pragma once

#include <filesystem>
#include <string_view>

#include "base/error.h"

namespace lockstep {

// What a caller will read. Each level includes the ones before it.
enum class ModelFiles { kConfig, kText, kWeights };

// The folder that holds `model`, which is a folder or a Hugging Face id ("owner/name" or
// "owner/name@revision"). Files that the hub cache lacks are downloaded into it, with progress on
// standard error.
Result<std::filesystem::path> locate_model(std::string_view model, ModelFiles files);

}  // namespace lockstep
