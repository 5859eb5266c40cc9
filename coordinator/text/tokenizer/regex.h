#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "coordinator/text/tokenizer/spec.h"

namespace lockstep::bpe {

// A compiled Pattern, which any thread may use. All text must be valid UTF-8: checking it again at
// each match would take quadratic time.
class Regex {
 public:
  struct Match {
    size_t begin = 0;
    size_t end = 0;
  };

  // Syntax that PCRE2 would read differently from Oniguruma is translated or refused.
  static Result<Regex> compile(const Pattern& pattern);

  // The first match, or the one after `previous`. Fails if the pattern backtracks without bound.
  Result<std::optional<Match>> next(std::string_view text, std::optional<Match> previous) const;

  Result<std::string> replace_all(std::string_view text, std::string_view content) const;

 private:
  struct Code;

  explicit Regex(std::shared_ptr<const Code> code) : code_(std::move(code)) {}

  Result<std::optional<Match>> search(std::string_view text, size_t from) const;

  std::shared_ptr<const Code> code_;
};

}  // namespace lockstep::bpe
