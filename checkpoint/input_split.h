#pragma once

#include <algorithm>

#include "base/engine.h"
#include "checkpoint/tensor_manifest.h"

namespace lockstep {

// Whether the attention's output projection and a dense layer's down projection are divided by
// their inputs. Such a slice must not cut a weight's blocks, and only groups of outputs are wide
// enough to be sure of that at any rank count.
inline bool splits_inputs(const ModelSpec& spec, Numerics numerics) {
  if (numerics != Numerics::kFast) return false;
  if (!has_blocked_weights(spec)) return true;
  if (!spec.pooled) return false;
  const int group = spec.pooled->output_rank;
  return std::ranges::all_of(manifest_of(spec).layers, [group](const LayerTensors& layer) {
    return layer.mixture && group % format_of(layer.output.weight.dtype).values == 0;
  });
}

}  // namespace lockstep
