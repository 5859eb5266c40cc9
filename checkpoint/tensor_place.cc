#include "checkpoint/tensor_place.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/check.h"

namespace lockstep {

TensorPlace TensorPlace::whole(const TensorSpec& tensor, std::string name) {
  if (tensor.experts == 0) return {{std::move(name)}, tensor.shape};
  return {{std::move(name)}, {tensor.experts, tensor.expert_rows(), tensor.columns()}};
}

TensorPlace TensorPlace::fused(const TensorSpec& tensor, std::string name) {
  const int64_t rows = tensor.expert_rows();
  return {{std::move(name)},
          {tensor.experts, 2 * rows, tensor.columns()},
          tensor.role == TensorRole::kExpertUp ? rows : 0};
}

TensorPlace TensorPlace::numbered(const TensorSpec& tensor, std::string_view before,
                                  std::string_view after) {
  TensorPlace place{.shape = {tensor.expert_rows(), tensor.columns()}};
  for (int expert = 0; expert < tensor.experts; ++expert) {
    place.names.push_back(fmt::format("{}{}{}", before, expert, after));
  }
  return place;
}

Status TensorPlace::read_rows(const TensorSpec& tensor, Range rows, std::span<std::byte> out,
                              const Reader& read) const {
  if (tensor.experts == 0)
    return read(names[0], {first_row + rows.begin, first_row + rows.end}, out);
  LS_CHECK(rows.begin >= 0 && rows.end <= tensor.rows());
  const int64_t outputs = tensor.expert_rows();
  const bool stacked = shape.size() == 3;
  for (int64_t row = rows.begin; row < rows.end;) {
    const int64_t expert = row / outputs;
    const int64_t count = std::min(rows.end, (expert + 1) * outputs) - row;
    const int64_t first = (stacked ? expert * shape[1] : 0) + first_row + row % outputs;
    const int64_t row_bytes = std::ssize(out) / rows.size();
    LS_TRY(read(names[stacked ? 0 : expert], {first, first + count},
                out.subspan((row - rows.begin) * row_bytes, count * row_bytes)));
    row += count;
  }
  return {};
}

void shape_flat_matrices(const ModelSpec& spec, const TensorManifest& manifest,
                         TensorPlaces& places) {
  const auto shape = [&](const TensorSpec& vector, int64_t rows) {
    places.at(vector.name).shape = {rows, vector.rows() / rows};
  };
  const auto shape_streams = [&](const std::optional<StreamTensors>& streams) {
    if (streams) shape(streams->projection, streams->bias.rows());
  };
  shape_streams(manifest.final_streams);
  for (size_t index = 0; index < manifest.layers.size(); ++index) {
    const LayerTensors& layer = manifest.layers[index];
    shape_streams(layer.attention_streams);
    shape_streams(layer.mlp_streams);
    if (layer.mixture && layer.mixture->table) shape(*layer.mixture->table, spec.vocab_size);
    if (!layer.pooled) continue;
    const int rate = spec.layers[index].pooling;
    if (const auto& pool = layer.pooled->pool) shape(pool->position_bias, rate);
    if (const auto& indexer = layer.pooled->indexer) shape(indexer->pool.position_bias, rate);
  }
}

std::vector<TensorSpec> stored_specs(std::span<const TensorSpec> tensors,
                                     const TensorPlaces& places) {
  std::vector<TensorSpec> specs;
  for (const TensorSpec& tensor : tensors) {
    const TensorPlace& place = places.at(tensor.name);
    if (place.first_row > 0) continue;  // the second half of a fused tensor
    for (const std::string& name : place.names) specs.push_back({name, place.shape});
  }
  return specs;
}

Status check_expert_types(const StoredTensors& stored, const TensorPlaces& places) {
  for (const auto& [ours, place] : places) {
    const StoredTensor& first = stored.at(place.names[0]);
    for (const std::string& name : place.names) {
      const StoredTensor& tensor = stored.at(name);
      if (tensor.dtype == first.dtype) continue;
      return tensor.refuse(fmt::format("is {}, but {} is {}; a layer's experts must be of one type",
                                       name_of(tensor.dtype), first.name, name_of(first.dtype)));
    }
  }
  return {};
}

Status flatten_vectors(StoredTensors& stored, std::span<const TensorSpec> tensors,
                       const TensorPlaces& places) {
  for (const TensorSpec& tensor : tensors) {
    if (tensor.is_matrix()) continue;
    StoredTensor& vector = stored.at(places.at(tensor.name).names[0]);
    if (vector.dtype == DType::kE4M3) return vector.refuse(kOnlyMatrices);
    vector.shape = tensor.shape;
  }
  return {};
}

}  // namespace lockstep
