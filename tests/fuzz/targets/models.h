#pragma once

#include <filesystem>
#include <string_view>

#include "checkpoint/tensor_place.h"
#include "coordinator/text/tokenizer/tokenizer.h"

// Properties that hold whichever format a model came in.

namespace lockstep::fuzz {

// For seeds: each tensor under its own name, in the shape that files give it.
TensorPlaces usual_places(const ModelSpec& spec);

// A spec that loads is within the limits, and a checkpoint that opens gives every row of its
// manifest, the same alone as with the others. Returns whether it opened.
bool check_model(const std::filesystem::path& model);

// Ids are in the vocabulary, bytes that are not UTF-8 are refused, and any ids decode to UTF-8,
// the same after a prompt as with it.
void check_tokenizer(const Tokenizer& tokenizer, std::string_view text);

}  // namespace lockstep::fuzz
