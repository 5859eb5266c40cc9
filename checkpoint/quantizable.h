#pragma once

#include <vector>

#include "checkpoint/tensor_manifest.h"

namespace lockstep {

// The matrices that may be quantised, with the predictor's whether or not it is in use. That leaves
// out what published checkpoints keep in floats: routers, the weights of an indexer's heads, the
// projections into pools, and the predictor's projection.
std::vector<TensorSpec> quantizable_matrices(const ModelSpec& spec);

}  // namespace lockstep
