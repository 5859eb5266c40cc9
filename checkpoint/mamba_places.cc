#include "checkpoint/mamba_places.h"

#include <fmt/format.h>

namespace lockstep {

void place_mamba(const ModelSpec& spec, const TensorManifest& manifest, TensorPlaces& places) {
  const RecurrentSpec& sizes = spec.recurrent.value();
  const auto by_head_and_rank = [&](const std::optional<TensorSpec>& tensor, int columns) {
    if (tensor) places.at(tensor->name).shape = {spec.heads, sizes.rank, columns};
  };
  places.at(manifest.embedding.name).names = {kMambaEmbeddingName};
  for (size_t index = 0; index < manifest.layers.size(); ++index) {
    const LayerTensors& layer = manifest.layers[index];
    const RecurrentTensors& mixer = layer.recurrent.value();
    by_head_and_rank(mixer.b_bias, sizes.state);
    by_head_and_rank(mixer.c_bias, sizes.state);
    by_head_and_rank(mixer.mimo_x, spec.head_dim);
    by_head_and_rank(mixer.mimo_z, spec.head_dim);
    by_head_and_rank(mixer.mimo_out, spec.head_dim);
    if (!layer.mlp) continue;
    TensorPlace fused{{fmt::format("backbone.layers.{}.mlp.fc1.weight", index)},
                      {int64_t{2} * spec.intermediate_size, spec.hidden_size}};
    places.at(layer.mlp->up.weight.name) = fused;
    fused.first_row = spec.intermediate_size;
    places.at(layer.mlp->gate.weight.name) = fused;
  }
}

}  // namespace lockstep
