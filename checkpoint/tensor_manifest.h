#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/model_spec.h"

namespace lockstep {

inline constexpr char kEmbeddingName[] = "model.embed_tokens.weight";
inline constexpr char kHeadName[] = "lm_head.weight";

// A tensor that a model needs. A matrix is [outputs, inputs]; a vector is [outputs].
struct TensorSpec {
  std::string name;
  std::vector<int64_t> shape;
  // A matrix is held as Backend::weight_type() of this. Vectors are held as float32.
  DType dtype = DType::kF32;

  bool is_matrix() const { return shape.size() > 1; }
  int64_t rows() const { return shape[0]; }
  int64_t columns() const { return is_matrix() ? shape[1] : 1; }
};

struct LinearTensors {
  TensorSpec weight;
  std::optional<TensorSpec> bias;
};

struct LayerTensors {
  TensorSpec attention_norm;
  LinearTensors query, key, value, output;
  std::optional<TensorSpec> query_norm, key_norm;
  TensorSpec mlp_norm;
  LinearTensors gate, up, down;
};

// Every tensor of a model, by what it does. Models find their weights here, never by name.
struct TensorManifest {
  TensorSpec embedding;
  std::vector<LayerTensors> layers;
  TensorSpec final_norm;
  std::optional<TensorSpec> head;  // absent when tied to the embedding

  std::vector<TensorSpec> all() const;
};

TensorManifest manifest_of(const ModelSpec& spec);

}  // namespace lockstep
