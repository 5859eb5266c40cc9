#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "grammar/library.h"
#include "grammar/pattern.h"
#include "grammar/rules.h"

// The strings and numbers of a schema.
namespace lockstep::grammar {

struct StringLimits {
  Count length;
  std::optional<std::string> pattern;
  std::string format;  // followed where it is known, there is no pattern, and the length allows
};

struct NumberLimits {
  std::optional<Bound> lower;
  std::optional<Bound> upper;
  std::optional<double> multiple_of;
  bool integer = false;
};

class Scalars {
 public:
  explicit Scalars(Rules& rules);

  Result<Term> string(const StringLimits& limits);
  // With no quotes or escapes. `closing` will follow it: a marker, perhaps between spaces.
  Result<Term> bare_string(const StringLimits& limits, const std::string& closing);
  Result<Term> number(const NumberLimits& limits);

 private:
  Term counted_string(Count length);
  Term rest_within(int least, int most, int unit, const std::vector<Term>& rests);
  Result<Term> integer(const NumberLimits& limits);
  Result<Term> multiples(int64_t step, std::optional<int64_t> least, std::optional<int64_t> most);
  Result<Term> numerals(const Result<std::string>& regex);
  // A rule of its own, which is compiled once however often it is used.
  Term shared(Term term);

  Rules& rules_;
  Term escape_;  // what follows a backslash
  Term rest_;    // what follows the opening quote of any string
};

}  // namespace lockstep::grammar
