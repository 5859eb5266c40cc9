#pragma once

#include <filesystem>
#include <string>

#include "base/error.h"

namespace lockstep {

// What a request gets for the values that it leaves out.
struct SamplingDefaults {
  double temperature = 1;
  int top_k = 0;
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;
  int max_tokens = 0;  // 0: the model has no opinion

  // From a folder's generation_config.json, or a GGUF file's general.sampling.*, if there are any.
  static Result<SamplingDefaults> read(const std::filesystem::path& model);

  std::string text() const;  // "temperature=0.6 top_k=20 ..."
};

}  // namespace lockstep
