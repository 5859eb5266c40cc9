#pragma once

#include <memory>
#include <vector>

#include "base/engine.h"
#include "worker/model/caches.h"
#include "worker/model/weights.h"

namespace lockstep {

// What a worker keeps from one replica to the next: its slice of the weights, on its device.
struct LoadedModel {
  ModelSpec spec;
  EngineOptions options;
  Slice slice;
  CacheLayout cache_layout;
  int max_tokens = 0;  // in one step
  int logit_rows = 0;  // made at once
  std::vector<MatmulWorkload> matmuls;
  std::unique_ptr<Arena> memory;
  DecoderWeights weights;

  // Of the largest tensor that the ranks gather, reduce or hand to another.
  int64_t largest_exchange_bytes(DType activations) const;
};

Result<LoadedModel> load_model(const ModelSpec& spec, WeightSource& source,
                               const EngineOptions& options, Backend& backend,
                               const ModelPart& part = {});

}  // namespace lockstep
