#pragma once

#include <string>
#include <string_view>

#include "checkpoint/checkpoint.h"

namespace lockstep {

// Tells checkpoints apart without reading them whole: a hash of the spec, of every vector and cache
// scale, and of three rows of every matrix with their scales, which samples the first, middle and
// last expert of each layer. It does not depend on how the tensors are spread over files.
// `checkpoint` is null for dummy weights.
Result<std::string> fingerprint_of(const ModelSpec& spec, const Checkpoint* checkpoint);

// A predictor in spec.layers adds a hash of its own, which ranks must agree on too. Answers do not
// depend on it, so replies show only this part.
inline std::string_view answering_part(std::string_view fingerprint) {
  return fingerprint.substr(0, fingerprint.find('+'));
}

}  // namespace lockstep
