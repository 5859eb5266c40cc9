#pragma once

#include <filesystem>
#include <string_view>

#include "base/error.h"

namespace lockstep {

// What a caller will read. Each level includes the ones before it. A GGUF model holds them all.
enum class ModelFiles { kConfig, kText, kWeights };

// Where `model` is: a folder in the layout of transformers, or a GGUF file (the first, if it is
// split). `model` is a path or a Hugging Face id, "owner/name[:quantization][@revision]". Files
// that the hub cache lacks are downloaded into it, with progress on standard error.
Result<std::filesystem::path> locate_model(std::string_view model, ModelFiles files);

// Whether a path that locate_model() gave is a GGUF file, rather than a folder.
inline bool is_gguf(const std::filesystem::path& located) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(located, ignored);
}

}  // namespace lockstep
