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
  // For a piece from the middle of a text: nothing is put before it.
  Result<std::string> apply_inside(std::string_view text) const;

 private:
  struct Step {
    std::function<Result<std::string>(std::string_view)> rewrite;
    bool prepends = false;
  };

  Result<std::string> run(std::string_view text, bool inside) const;

  std::vector<Step> steps_;
};

}  // namespace lockstep::bpe
