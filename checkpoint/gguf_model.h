#pragma once

#include <filesystem>
#include <string>

#include "checkpoint/gguf/metadata.h"
#include "checkpoint/stored_tensor.h"

namespace lockstep {

inline constexpr char kRopeFactorsName[] = "rope_freqs.weight";

// The headers of all parts of a GGUF model.
struct GgufModel {
  GgufMetadata metadata;
  std::string architecture;  // one that we implement
  StoredTensors tensors;     // by GGUF's names; their data may lie past the end of a file
};

// `path` is any part. Refuses, by name, an architecture or tensor type that we do not implement.
Result<GgufModel> read_gguf_model(const std::filesystem::path& path);

// What GGUF calls a tensor of a manifest.
std::string gguf_name(const TensorSpec& tensor);

}  // namespace lockstep
