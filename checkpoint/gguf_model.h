#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/gguf/metadata.h"
#include "checkpoint/stored_tensor.h"

namespace lockstep {

inline constexpr char kRopeFactorsName[] = "rope_freqs.weight";
inline constexpr char kPooledArchitecture[] = "deepseek4";

// The headers of all parts of a GGUF model.
struct GgufModel {
  GgufMetadata metadata;
  std::string architecture;  // one that we implement
  StoredTensors tensors;     // by GGUF's names; their data may lie past the end of a file

  // Both take what follows the architecture in a key.
  std::string key(std::string_view name) const;
  // A positive integer, which some writers repeat for each layer.
  Result<int> size(std::string_view name, int most, std::optional<int> fallback = {}) const;
};

// `path` is any part. Refuses, by name, an architecture or tensor type that we do not implement.
Result<GgufModel> read_gguf_model(const std::filesystem::path& path);

}  // namespace lockstep
