#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/stored_tensor.h"
#include "checkpoint/tensor_manifest.h"

namespace lockstep {

// Which stored tensors hold a tensor of a manifest.
struct TensorPlace {
  std::vector<std::string> names;  // one, or one for each expert
  std::vector<int64_t> shape;      // of each
  int64_t first_row = 0;           // of its rows, or an expert's, in the stored matrix

  // An experts' tensor is then [experts, outputs, inputs].
  static TensorPlace whole(const TensorSpec& tensor, std::string name);
  // Of a gate or up, in [experts, 2 * outputs, inputs]. Each expert's gate comes first.
  static TensorPlace fused(const TensorSpec& tensor, std::string name);
  // Each name is `before`, an expert's number, and `after`.
  static TensorPlace numbered(const TensorSpec& tensor, std::string_view before,
                              std::string_view after);

  using Reader = std::function<Status(const std::string& name, Range rows, std::span<std::byte>)>;

  // As Checkpoint::read_rows(), by one call of `read` for each expert that `rows` touches.
  Status read_rows(const TensorSpec& tensor, Range rows, std::span<std::byte> out,
                   const Reader& read) const;
};

using TensorPlaces = std::map<std::string, TensorPlace>;  // by TensorSpec::name

// Gives their stored shapes to the tables, position biases and streams' projections, which the
// manifest has as vectors.
void shape_flat_matrices(const ModelSpec& spec, const TensorManifest& manifest,
                         TensorPlaces& places);

// The names and shapes that the files must have, in the order of `tensors`.
std::vector<TensorSpec> stored_specs(std::span<const TensorSpec> tensors,
                                     const TensorPlaces& places);

// Fails, naming an expert, unless those of each place have one type. All are in `stored`.
Status check_expert_types(const StoredTensors& stored, const TensorPlaces& places);

// What the model takes as a vector may be stored with more dimensions. All are in `stored`.
Status flatten_vectors(StoredTensors& stored, std::span<const TensorSpec> tensors,
                       const TensorPlaces& places);

inline constexpr char kOnlyMatrices[] = "is FP8, which only a matrix may be";

}  // namespace lockstep
