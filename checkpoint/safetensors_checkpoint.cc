#include "checkpoint/safetensors_checkpoint.h"

#include <fmt/format.h>

#include <functional>
#include <variant>

#include "checkpoint/fp4_scales.h"
#include "checkpoint/fp8_scales.h"
#include "checkpoint/mamba_places.h"
#include "checkpoint/predictor_layers.h"
#include "checkpoint/tensor_place.h"
#include "checkpoint/weight_files.h"

namespace lockstep {
namespace {

constexpr char kDescription[] = "config.json";

using ScalesByMatrix = std::map<std::string, std::variant<WeightScales, Fp4Scales>>;

class SafetensorsCheckpoint final : public Checkpoint {
 public:
  SafetensorsCheckpoint(StoredTensors tensors, TensorPlaces places, ScalesByMatrix weight_scales,
                        std::vector<CacheScales> cache_scales)
      : tensors_(std::move(tensors)),
        places_(std::move(places)),
        weight_scales_(std::move(weight_scales)),
        cache_scales_(std::move(cache_scales)) {}

  DType dtype(const TensorSpec& tensor) const override {
    const DType stored = tensors_.at(places_.at(tensor.name).names[0]).dtype;
    return stored == DType::kE4M3 ? DType::kFP8 : stored;
  }

  Status read_rows(const TensorSpec& tensor, Range rows, std::span<std::byte> out) const override {
    return places_.at(tensor.name)
        .read_rows(tensor, rows, out, std::bind_front(&SafetensorsCheckpoint::read_stored, this));
  }

  CacheScales cache_scales(int layer) const override { return cache_scales_.at(layer); }

 private:
  Status read_stored(const std::string& name, Range rows, std::span<std::byte> out) const {
    const auto scales = weight_scales_.find(name);
    if (scales == weight_scales_.end()) return tensors_.at(name).read_rows(rows, out);
    const auto read = [&](const auto& each) {
      return each.read_rows(tensors_.at(name), rows, out);
    };
    return std::visit(read, scales->second);
  }

  const StoredTensors tensors_;
  const TensorPlaces places_;
  const ScalesByMatrix weight_scales_;
  const std::vector<CacheScales> cache_scales_;
};

// transformers saves experts one by one unless it is asked for the fused tensors that it holds.
// Mixtral has names of its own for the former, and for the module.
void place_mixture(const MixtureTensors& mixture, int layer, const StoredTensors& stored,
                   TensorPlaces& places) {
  const std::string mixtral_module = fmt::format("model.layers.{}.block_sparse_moe.", layer);
  const bool mixtral = has_prefix(stored, mixtral_module);
  const std::string module = mixtral ? mixtral_module : fmt::format("model.layers.{}.mlp.", layer);
  places[mixture.router.name] = TensorPlace::whole(mixture.router, module + "gate.weight");

  const std::string experts = module + "experts.";
  const std::string gate_up = experts + "gate_up_proj";
  const std::string down = experts + "down_proj";
  if (stored.contains(gate_up) || stored.contains(down)) {
    places[mixture.gate.name] = TensorPlace::fused(mixture.gate, gate_up);
    places[mixture.up.name] = TensorPlace::fused(mixture.up, gate_up);
    places[mixture.down.name] = TensorPlace::whole(mixture.down, down);
    return;
  }
  const bool short_names = mixtral || has_prefix(stored, experts + "0.w");
  const auto place = [&](const TensorSpec& tensor, const char* name, const char* short_name) {
    places[tensor.name] = TensorPlace::numbered(tensor, experts, short_names ? short_name : name);
  };
  place(mixture.gate, ".gate_proj.weight", ".w1.weight");
  place(mixture.up, ".up_proj.weight", ".w3.weight");
  place(mixture.down, ".down_proj.weight", ".w2.weight");
}

// MiniMax-M3, as transformers holds it, has a gate and then an up in one matrix.
void place_fused_mlp(const MlpTensors& mlp, const StoredTensors& stored, TensorPlaces& places) {
  const TensorSpec& gate = mlp.gate.weight;
  const std::string name =
      gate.name.substr(0, gate.name.rfind("gate_proj")) + "gate_up_proj.weight";
  if (!stored.contains(name) || stored.contains(gate.name)) return;
  TensorPlace fused{{name}, {2 * gate.rows(), gate.columns()}};
  places[gate.name] = fused;
  fused.first_row = gate.rows();
  places[mlp.up.weight.name] = fused;
}

TensorPlaces places_of(const ModelSpec& spec, const TensorManifest& manifest,
                       const StoredTensors& stored) {
  TensorPlaces places;
  for (const TensorSpec& tensor : manifest.all()) {
    places[tensor.name] = TensorPlace::whole(tensor, tensor.name);
  }
  for (int layer = 0; layer < std::ssize(manifest.layers); ++layer) {
    const auto& mixture = manifest.layers[layer].mixture;
    if (mixture) place_mixture(*mixture, layer, stored, places);
    if (const auto& mlp = manifest.layers[layer].mlp) place_fused_mlp(*mlp, stored, places);
  }
  shape_flat_matrices(spec, manifest, places);
  if (spec.recurrent) place_mamba(spec, manifest, places);
  return places;
}

// Old versions of transformers saved RoPE's buffers, which follow from the config. With
// n_shared_experts at 0, it saves empty matrices for them.
bool is_idle(const StoredTensor& tensor) {
  return tensor.name.ends_with("rotary_emb.inv_freq") ||
         (tensor.bytes.size() == 0 && tensor.name.find(".shared_experts.") != std::string::npos);
}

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
    if (!tensor.is_matrix()) return found->second.refuse(kOnlyMatrices);
    if (found->second.stored_as == StoredAs::kFp4Pairs) {
      LS_ASSIGN(scales[tensor.name], Fp4Scales::take(stored, tensor, kDescription));
      continue;
    }
    LS_TRY(check_shape(found->second, tensor, kDescription));
    LS_ASSIGN(scales[tensor.name], WeightScales::take(stored, tensor.name));
  }
  return scales;
}

}  // namespace

Result<std::unique_ptr<Checkpoint>> open_safetensors_checkpoint(const std::filesystem::path& folder,
                                                                const ModelSpec& spec) {
  LS_ASSIGN(StoredTensors stored, read_stored_tensors(folder, spec.model_type));
  LS_TRY(drop_unused_predictors(stored, spec, folder));
  const TensorManifest manifest = manifest_of(spec);
  TensorPlaces places = places_of(spec, manifest, stored);
  const std::vector<TensorSpec> wanted = stored_specs(manifest.all(), places);
  if (spec.tied_embeddings) {
    const TensorPlace& embedding = places.at(manifest.embedding.name);
    LS_TRY(merge_tied_head(stored, {embedding.names[0], embedding.shape}));
  }
  std::erase_if(stored, [](const auto& entry) { return is_idle(entry.second); });
  LS_ASSIGN(ScalesByMatrix weight_scales, take_weight_scales(stored, wanted));
  LS_ASSIGN(std::vector<CacheScales> cache_scales,
            take_cache_scales(stored, static_cast<int>(spec.layers.size())));
  LS_TRY(drop_unused_scales(stored));
  LS_TRY(check_tensors(stored, wanted, folder, kDescription));
  LS_TRY(check_expert_types(stored, places));
  LS_TRY(flatten_vectors(stored, manifest.all(), places));
  return std::make_unique<SafetensorsCheckpoint>(std::move(stored), std::move(places),
                                                 std::move(weight_scales), std::move(cache_scales));
}

}  // namespace lockstep
