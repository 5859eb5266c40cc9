#pragma once

#include <filesystem>
#include <vector>

#include "base/error.h"
#include "checkpoint/stored_tensor.h"

namespace lockstep {

inline constexpr char kPytorchWeightsFile[] = "pytorch_model.bin";
inline constexpr char kPytorchIndexFile[] = "pytorch_model.bin.index.json";

// Reads the headers and the pickle of a state_dict that torch.save wrote, and runs nothing in them.
// Its tensors must be contiguous. Those that share a storage, as tied weights do, overlap.
Result<std::vector<StoredTensor>> read_pytorch_file(const std::filesystem::path& path);

}  // namespace lockstep
