#pragma once

#include <filesystem>
#include <vector>

#include "base/error.h"
#include "checkpoint/pytorch_file.h"
#include "checkpoint/safetensors.h"

namespace lockstep {

// A way to keep weights in a folder: in one file, or else in those that an index names.
struct WeightsFormat {
  const char* single;
  const char* index;
  Result<std::vector<StoredTensor>> (*read)(const std::filesystem::path& file);
};

// The first that a folder or a repository has is the one used.
inline constexpr WeightsFormat kWeightsFormats[] = {
    {kSingleWeightsFile, kShardIndexFile, read_safetensors},
    {kPytorchWeightsFile, kPytorchIndexFile, read_pytorch_file},
};

// "neither model.safetensors nor ..."
std::string none_of_the_weight_files();

struct WeightFiles {
  const WeightsFormat* format = nullptr;
  std::vector<std::filesystem::path> paths;  // all of them exist
};

// Other files, such as Mistral's consolidated.safetensors, are not weights.
Result<WeightFiles> weight_files(const std::filesystem::path& folder);

// By the names that with_usual_names() gives them.
Result<StoredTensors> read_stored_tensors(const std::filesystem::path& folder,
                                          std::string_view model_type);

// Whether the folder has readable weights, with both an embedding and a head, and these differ.
bool stores_distinct_head(const std::filesystem::path& folder, std::string_view model_type,
                          const std::string& embedding_name);

}  // namespace lockstep
