#include "checkpoint/safetensors_checkpoint.h"

#include "base/check.h"
#include "checkpoint/fp8_scales.h"
#include "checkpoint/weight_files.h"

namespace lockstep {
namespace {

constexpr char kDescription[] = "config.json";

using ScalesByMatrix = std::map<std::string, WeightScales>;

class SafetensorsCheckpoint final : public Checkpoint {
 public:
  SafetensorsCheckpoint(StoredTensors tensors, ScalesByMatrix weight_scales,
                        std::vector<CacheScales> cache_scales)
      : tensors_(std::move(tensors)),
        weight_scales_(std::move(weight_scales)),
        cache_scales_(std::move(cache_scales)) {}

  DType dtype(const TensorSpec& tensor) const override {
    return weight_scales_.contains(tensor.name) ? DType::kFP8 : find(tensor).dtype;
  }

  Status read_rows(const TensorSpec& tensor, Range rows, std::span<std::byte> out) const override {
    const auto scales = weight_scales_.find(tensor.name);
    if (scales == weight_scales_.end()) return find(tensor).read_rows(rows, out);
    return scales->second.read_rows(find(tensor), rows, out);
  }

  CacheScales cache_scales(int layer) const override { return cache_scales_.at(layer); }

 private:
  const StoredTensor& find(const TensorSpec& tensor) const {
    const auto found = tensors_.find(tensor.name);
    LS_CHECK(found != tensors_.end());
    return found->second;
  }

  const StoredTensors tensors_;
  const ScalesByMatrix weight_scales_;
  const std::vector<CacheScales> cache_scales_;
};

// The matrix that embedding and head share may be stored under either name, or both.
Status merge_tied_head(StoredTensors& stored, const TensorSpec& embedding) {
  const auto head = stored.extract(kHeadName);
  if (head.empty()) return {};
  stored.try_emplace(embedding.name, head.mapped());
  return check_shape(head.mapped(), embedding, kDescription);
}

Result<ScalesByMatrix> take_weight_scales(StoredTensors& stored,
                                          std::span<const TensorSpec> wanted) {
  ScalesByMatrix scales;
  for (const TensorSpec& tensor : wanted) {
    const auto found = stored.find(tensor.name);
    if (found == stored.end() || found->second.dtype != DType::kE4M3) continue;
    if (!tensor.is_matrix()) return found->second.refuse("is FP8, which only a matrix may be");
    LS_TRY(check_shape(found->second, tensor, kDescription));
    LS_ASSIGN(scales[tensor.name], WeightScales::take(stored, found->second));
  }
  return scales;
}

}  // namespace

Result<std::unique_ptr<Checkpoint>> open_safetensors_checkpoint(const std::filesystem::path& folder,
                                                                const ModelSpec& spec) {
  LS_ASSIGN(StoredTensors stored, read_stored_tensors(folder));
  const TensorManifest manifest = manifest_of(spec);
  const std::vector<TensorSpec> wanted = manifest.all();
  if (spec.tied_embeddings) LS_TRY(merge_tied_head(stored, manifest.embedding));
  // Old versions of transformers saved these buffers, which follow from the config.
  std::erase_if(stored,
                [](const auto& entry) { return entry.first.ends_with("rotary_emb.inv_freq"); });
  LS_ASSIGN(ScalesByMatrix weight_scales, take_weight_scales(stored, wanted));
  LS_ASSIGN(std::vector<CacheScales> cache_scales,
            take_cache_scales(stored, static_cast<int>(spec.layers.size())));
  LS_TRY(drop_unused_scales(stored));
  LS_TRY(check_tensors(stored, wanted, folder, kDescription));
  return std::make_unique<SafetensorsCheckpoint>(std::move(stored), std::move(weight_scales),
                                                 std::move(cache_scales));
}

}  // namespace lockstep
