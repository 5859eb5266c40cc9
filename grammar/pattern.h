#pragma once

#include <string_view>
#include <vector>

#include "base/error.h"
#include "grammar/characters.h"
#include "grammar/rules.h"

namespace lockstep::grammar {

// A regular expression that the whole text matches.
struct Pattern {
  enum class Kind { kCharacter, kSequence, kOneOf, kRepeat, kStart, kEnd };

  Kind kind = Kind::kSequence;  // the anchors are gone once it is parsed
  CharSet set;
  std::vector<Pattern> parts;
  Count count;
};

enum class Anchoring {
  kWhole,
  kSchema,  // as kWhole, except that "^a" and "a$" allow any text at their other end
};

Result<Pattern> parse_pattern(std::string_view source, Anchoring anchoring = Anchoring::kWhole);

// Narrows it to texts of that many characters. False if several parts of it vary in length.
bool fit_length(Pattern& pattern, Count length);
// Gives every endless repetition an end.
void limit_repeats(Pattern& pattern, int most);

// How characters are written where a pattern is used.
struct Spelling {
  CharSet avoided;       // unless nothing else matches
  bool escaped = false;  // an avoided character is written as a JSON escape
};

Term write_pattern(Rules& rules, const Pattern& pattern, const Spelling& spelling = {});

}  // namespace lockstep::grammar
