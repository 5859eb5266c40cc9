#include "checkpoint/weight_files.h"

#include <algorithm>

#include "checkpoint/tensor_manifest.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// A link whose target is gone counts, so that the error names it.
bool is_listed(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

Failure explain_missing_weights(const fs::path& folder) {
  std::error_code error;
  std::map<fs::path, std::string> by_extension;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    by_extension[at->path().extension()] = at->path().filename().string();
  }
  for (const char* extension : {".safetensors", ".bin", ".pth"}) {
    if (!by_extension.contains(extension)) continue;
    return not_found(
        "{} has {} but neither {} nor {}; only safetensors in the layout of transformers' "
        "save_pretrained, and GGUF, can be loaded",
        folder.string(), by_extension[extension], kSingleWeightsFile, kShardIndexFile);
  }
  return not_found("{} has no weights: neither {} nor {} exists", folder.string(),
                   kSingleWeightsFile, kShardIndexFile);
}

Result<bool> values_differ(const StoredTensor& a, const StoredTensor& b) {
  if (a.file == b.file && a.bytes == b.bytes) return false;
  constexpr int64_t kChunk = 1 << 14;
  const int64_t count = a.values();
  for (int64_t begin = 0; begin < count; begin += kChunk) {
    const Range chunk{begin, std::min(count, begin + kChunk)};
    LS_ASSIGN(const std::vector<float> from_a, a.read_values(chunk));
    LS_ASSIGN(const std::vector<float> from_b, b.read_values(chunk));
    if (from_a != from_b) return true;
  }
  return false;
}

}  // namespace

Result<std::vector<fs::path>> weight_files(const fs::path& folder) {
  std::vector<std::string> names{kSingleWeightsFile};
  if (!is_listed(folder / kSingleWeightsFile)) {
    if (!is_listed(folder / kShardIndexFile)) return explain_missing_weights(folder);
    LS_ASSIGN(names, read_shard_names(folder / kShardIndexFile));
  }
  std::vector<fs::path> files;
  for (const std::string& name : names) {
    const fs::path& file = files.emplace_back(folder / name);
    if (std::error_code ignored; fs::exists(file, ignored)) continue;
    return not_found("{} {}", file.string(),
                     is_listed(file) ? "links to a file that does not exist" : "does not exist");
  }
  return files;
}

Result<StoredTensors> read_stored_tensors(const fs::path& folder) {
  LS_ASSIGN(const std::vector<fs::path> files, weight_files(folder));
  StoredTensors all;
  for (const fs::path& file : files) {
    LS_ASSIGN(const std::vector<StoredTensor> tensors, read_safetensors(file));
    LS_TRY(add_tensors(all, tensors));
  }
  return all;
}

bool stores_distinct_head(const fs::path& folder, const std::string& embedding_name) {
  const auto tensors = read_stored_tensors(folder);
  if (!tensors || !tensors->contains(embedding_name) || !tensors->contains(kHeadName)) return false;
  const StoredTensor& embedding = tensors->at(embedding_name);
  const StoredTensor& head = tensors->at(kHeadName);
  return embedding.shape == head.shape && values_differ(embedding, head).value_or(false);
}

}  // namespace lockstep
