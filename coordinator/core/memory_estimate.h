#pragma once

#include <cstdint>
#include <map>

#include "base/engine.h"
#include "checkpoint/model_spec.h"
#include "checkpoint/shard_layout.h"
#include "checkpoint/tensor_manifest.h"

namespace lockstep {

bool is_gpu(const DeviceInfo& device);

// What one of a device's `sharers` workers may take.
int64_t usable_bytes(const DeviceInfo& device, int sharers, const EngineOptions& options);

// What a rank holds, in bytes, worked out from the model's shape and number formats alone.
struct RankMemory {
  int64_t weights = 0;
  int64_t whole_weights = 0;     // of those, the part that every rank holds
  int64_t expert_weights = 0;    // and the part that is routed experts
  int64_t scratch = 0;           // a step's activations, and the kernels' workspace
  int64_t reserve = 0;           // the GPU runtime's own
  int64_t least_cache = 0;       // the room that the cache needs to be of use
  std::map<int, int64_t> pages;  // by the window of each cache group: one of its pages
  int64_t position = 0;  // what the layers cache of one; where any pool, only what outlasts windows
  int64_t state = 0;     // in place of those two, a sequence's slot in a recurrent model

  int64_t fixed() const { return weights + scratch + reserve; }
  int64_t needed() const { return fixed() + least_cache; }
};

class MemoryEstimate {
 public:
  // The options must outlive this. Their speculation and quantization are applied here.
  MemoryEstimate(const ModelSpec& spec, const EngineOptions& options, bool gpu);

  RankMemory rank(const ReplicaLayout& layout, int rank) const;

  // The cache of a rank that may take `usable` bytes.
  int64_t cache_bytes(const RankMemory& memory, int64_t usable) const;

  // The longest sequence which that cache holds, up to wanted_context().
  int context(const RankMemory& memory, int64_t usable) const;

  int wanted_context() const { return options_.max_model_len.value_or(spec_.max_positions); }

  // A replica that cannot hold a sequence this long is not worth forming.
  int least_context() const;

 private:
  struct Part;

  int64_t matrix_bytes(const TensorSpec& matrix, int64_t rows, int64_t columns) const;
  int64_t rows_bytes(const TensorSpec& matrix, int64_t rows) const;
  int64_t linear_bytes(const LinearTensors& linear, int64_t rows) const;
  int64_t projection_bytes(const LayerTensors& layer, const Part& part) const;
  int64_t divided_bytes(const LayerTensors& layer, const Part& part) const;
  int64_t whole_bytes() const;
  int64_t recurrent_scratch_bytes(const Part& part) const;
  void add_weights(const Part& part, RankMemory& memory) const;
  int64_t attention_scratch_bytes(const Part& part) const;
  int64_t scratch_bytes(const Part& part) const;
  int64_t workspace_bytes(const Part& part) const;
  void add_caches(const Part& part, RankMemory& memory) const;
  int64_t sequence_bytes(const RankMemory& memory, int length) const;

  const ModelSpec spec_;
  const EngineOptions& options_;
  const TensorManifest tensors_;
  const bool blocked_;
  const bool splits_inputs_;
  const bool gpu_;
  const int step_tokens_;
  const int activation_size_;
  const int cached_size_;
  const int64_t whole_bytes_;
};

}  // namespace lockstep
