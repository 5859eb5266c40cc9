#include "checkpoint/quantizable.h"

#include <set>

namespace lockstep {

std::vector<TensorSpec> quantizable_matrices(const ModelSpec& spec) {
  const TensorManifest manifest =
      manifest_of(with_speculation(spec, Speculation::kMtp).value_or(spec));
  std::set<std::string> spared;
  for (const LayerTensors& layer : manifest.layers) {
    if (layer.mixture) spared.insert(layer.mixture->router.name);
    if (layer.predictor) spared.insert(layer.predictor->projection.weight.name);
    if (layer.latent && layer.latent->indexer) {
      spared.insert(layer.latent->indexer->weights.weight.name);
    }
    if (!layer.pooled) continue;
    if (const auto& pool = layer.pooled->pool) {
      spared.insert({pool->value.weight.name, pool->gate.weight.name});
    }
    if (const auto& indexer = layer.pooled->indexer) {
      spared.insert({indexer->weights.weight.name, indexer->pool.value.weight.name,
                     indexer->pool.gate.weight.name});
    }
  }
  std::vector<TensorSpec> matrices = manifest.all();
  std::erase_if(matrices, [&](const TensorSpec& tensor) {
    return !tensor.is_matrix() || spared.contains(tensor.name);
  });
  return matrices;
}

}  // namespace lockstep
