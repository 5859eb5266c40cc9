#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "grammar/characters.h"

namespace lockstep::grammar {

// A sequence in XGrammar's EBNF. The default one matches the empty text.
struct Term {
  std::string ebnf;
  std::vector<int> rules;  // it matches nothing if any of these does
};

Term operator+(Term left, const Term& right);
// `text` is valid UTF-8.
Term exactly(std::string_view text);

// Writes a grammar. All EBNF that XGrammar sees is printed here, so a client's text reaches none of
// its extensions.
class Rules {
 public:
  // For recursion: a rule that matches nothing until it is defined.
  Term declare();
  void define(const Term& rule, std::vector<Term> alternatives);

  Term one_of(std::vector<Term> alternatives);
  Term repeat(const Term& term, Count count);
  Term repeat(const CharSet& characters, Count count);
  Term character(const CharSet& set) { return repeat(set, {1, 1}); }
  Term text_without(const std::vector<std::string>& markers);

  // Fails once the grammar is too large. Loops that a client can lengthen ask on each turn.
  Status check_size() const;
  // Leaves out the alternatives that can never be completed, so that no output gets stuck.
  Result<std::string> print(const Term& root) const;

 private:
  std::vector<bool> completable() const;

  std::vector<std::vector<Term>> rules_;  // the alternatives of each
  std::map<std::string, Term> shared_;    // by their text: each rule costs a pass over the tokens
  size_t bytes_ = 0;
  size_t drafted_bytes_ = 0;
};

}  // namespace lockstep::grammar
