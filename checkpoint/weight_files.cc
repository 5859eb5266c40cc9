#include "checkpoint/weight_files.h"

#include <algorithm>

#include "checkpoint/tensor_manifest.h"

#include "checkpoint/published_names.h"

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
        "{} has {} but {}; only the layout of save_pretrained, and GGUF, can be loaded",
        folder.string(), by_extension[extension], none_of_the_weight_files());
  }
  return not_found("{} has no weights: it has {}", folder.string(), none_of_the_weight_files());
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

Result<WeightFiles> files_in(const fs::path& folder, const WeightsFormat& format) {
  std::vector<std::string> names{format.single};
  if (!is_listed(folder / format.single)) {
    LS_ASSIGN(names, read_shard_names(folder / format.index));
  }
  WeightFiles files{&format};
  for (const std::string& name : names) {
    const fs::path& file = files.paths.emplace_back(folder / name);
    if (std::error_code ignored; fs::exists(file, ignored)) continue;
    return not_found("{} {}", file.string(),
                     is_listed(file) ? "links to a file that does not exist" : "does not exist");
  }
  return files;
}

}  // namespace

std::string none_of_the_weight_files() {
  return fmt::format("neither {} nor {}, nor an index of either's shards", kSingleWeightsFile,
                     kPytorchWeightsFile);
}

Result<WeightFiles> weight_files(const fs::path& folder) {
  for (const WeightsFormat& format : kWeightsFormats) {
    if (is_listed(folder / format.single) || is_listed(folder / format.index)) {
      return files_in(folder, format);
    }
  }
  return explain_missing_weights(folder);
}

Result<StoredTensors> read_stored_tensors(const fs::path& folder, std::string_view model_type) {
  LS_ASSIGN(const WeightFiles files, weight_files(folder));
  StoredTensors all;
  for (const fs::path& file : files.paths) {
    LS_ASSIGN(const std::vector<StoredTensor> tensors, files.format->read(file));
    LS_TRY(add_tensors(all, tensors));
  }
  return with_usual_names(std::move(all), model_type);
}

bool stores_distinct_head(const fs::path& folder, std::string_view model_type,
                          const std::string& embedding_name) {
  const auto tensors = read_stored_tensors(folder, model_type);
  if (!tensors || !tensors->contains(embedding_name) || !tensors->contains(kHeadName)) return false;
  const StoredTensor& embedding = tensors->at(embedding_name);
  const StoredTensor& head = tensors->at(kHeadName);
  return embedding.shape == head.shape && values_differ(embedding, head).value_or(false);
}

}  // namespace lockstep
