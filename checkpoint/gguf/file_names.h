#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace lockstep {

// Every part, in order, of the model that "NAME-00002-of-00003.gguf" belongs to. Any other name is
// its own only part.
std::vector<std::string> gguf_parts(const std::string& name);

// The first part of each GGUF language model among the files of a folder or repository, sorted.
std::vector<std::string> gguf_models(std::span<const std::string> names);

// A tag for each model, as a list for a message.
std::string gguf_tags(std::span<const std::string> models);

// The one model that `tag` names: a quantisation such as Q4_K_M, or a file's name, in either case.
// An empty tag names the only model. The error lists what there is.
Result<std::string> choose_gguf(std::span<const std::string> models, std::string_view tag);

}  // namespace lockstep
