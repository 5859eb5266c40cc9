#pragma once

#include <string>

#include "checkpoint/checkpoint.h"

namespace lockstep {

// Tells checkpoints apart without reading them whole: a hash of the spec, of every vector and cache
// scale, and of three rows of every matrix with their scales, which samples the first, middle and
// last expert of each layer. It does not depend on how the tensors are spread over files.
// `checkpoint` is null for dummy weights.
Result<std::string> fingerprint_of(const ModelSpec& spec, const Checkpoint* checkpoint);

}  // namespace lockstep
