#include "checkpoint/checkpoint.h"

#include <fmt/format.h>

#include "base/check.h"
#include "checkpoint/weight_files.h"

namespace lockstep {
namespace {

// Reads with pread instead of mapping, so a file that shrinks or a failing disk gives an error
// rather than SIGBUS, and weights never count toward the process's memory.
class SafetensorsCheckpoint final : public Checkpoint {
 public:
  explicit SafetensorsCheckpoint(StoredTensors tensors) : tensors_(std::move(tensors)) {}

  DType dtype(const TensorSpec& tensor) const override { return find(tensor).dtype; }

  Status read_rows(const TensorSpec& tensor, Range rows, std::span<std::byte> out) const override {
    const StoredTensor& stored = find(tensor);
    const Range bytes = rows.scaled(tensor.columns() * size_of(stored.dtype));
    LS_CHECK(rows.begin >= 0 && rows.end <= tensor.rows() && bytes.size() == std::ssize(out));
    return stored.file->read(stored.bytes.begin + bytes.begin, out);
  }

 private:
  const StoredTensor& find(const TensorSpec& tensor) const {
    const auto found = tensors_.find(tensor.name);
    LS_CHECK(found != tensors_.end());
    return found->second;
  }

  const StoredTensors tensors_;
};

Status check_shape(const StoredTensor& stored, const TensorSpec& wanted) {
  if (stored.shape == wanted.shape) return {};
  return invalid("{}: tensor {} has shape [{}], but config.json implies [{}]",
                 stored.file->path().string(), stored.name, fmt::join(stored.shape, ", "),
                 fmt::join(wanted.shape, ", "));
}

// The matrix that embedding and head share may be stored under either name, or both.
Status merge_tied_head(StoredTensors& stored, const TensorSpec& embedding) {
  const auto head = stored.extract(kHeadName);
  if (head.empty()) return {};
  stored.try_emplace(embedding.name, head.mapped());
  return check_shape(head.mapped(), embedding);
}

std::string first_and_count(const std::string& first, size_t count) {
  return count == 1 ? first : fmt::format("{} (and {} more)", first, count - 1);
}

}  // namespace

Result<std::unique_ptr<Checkpoint>> open_checkpoint(const std::filesystem::path& folder,
                                                    const ModelSpec& spec) {
  LS_ASSIGN(StoredTensors stored, read_stored_tensors(folder));
  const TensorManifest manifest = manifest_of(spec);
  if (spec.tied_embeddings) LS_TRY(merge_tied_head(stored, manifest.embedding));
  // Old versions of transformers saved these buffers, which follow from the config.
  std::erase_if(stored,
                [](const auto& entry) { return entry.first.ends_with("rotary_emb.inv_freq"); });

  StoredTensors used;
  std::vector<std::string> missing;
  for (const TensorSpec& wanted : manifest.all()) {
    if (auto tensor = stored.extract(wanted.name)) {
      LS_TRY(check_shape(tensor.mapped(), wanted));
      used.insert(std::move(tensor));
    } else {
      missing.push_back(wanted.name);
    }
  }
  if (!missing.empty()) {
    return invalid("{} lacks tensor {}", folder.string(),
                   first_and_count(missing[0], missing.size()));
  }
  if (!stored.empty()) {
    const StoredTensor& extra = stored.begin()->second;
    return invalid("{} has tensor {}, which the {} model of its config.json does not use",
                   extra.file->path().string(), first_and_count(extra.name, stored.size()),
                   spec.model_type);
  }
  return std::make_unique<SafetensorsCheckpoint>(std::move(used));
}

ModelSpec with_stored_types(ModelSpec spec, const Checkpoint& checkpoint) {
  spec.matrix_types.clear();
  for (const TensorSpec& tensor : manifest_of(spec).all()) {
    const DType stored = checkpoint.dtype(tensor);
    if (tensor.is_matrix() && stored != spec.dtype) spec.matrix_types[tensor.name] = stored;
  }
  return spec;
}

}  // namespace lockstep
