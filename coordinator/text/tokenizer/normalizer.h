#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "coordinator/text/tokenizer/spec.h"

namespace lockstep::bpe {

// Rewrites text before it is split.
class Normalizer {
 public:
  static Result<Normalizer> create(std::span<const NormalizerStep> steps);

  Result<std::string> apply(std::string_view text) const;

 private:
  std::vector<std::function<Result<std::string>(std::string_view)>> steps_;
};

}  // namespace lockstep::bpe
