#include "grammar/ebnf.h"

#include <cctype>
#include <map>

#include "grammar/limits.h"

namespace lockstep::grammar {
namespace {

class EbnfReader {
 public:
  EbnfReader(Rules& rules, std::u32string text) : rules_(rules), in_(std::move(text)) {}

  Result<Term> read() {
    for (skip_space(); !in_.done(); skip_space()) {
      const std::string name = take_name();
      skip_space();
      if (name.empty() || !in_.take(U"::=")) return in_.fail("expected a rule's name and ::=");
      Named& named = rule(name);
      if (named.defined) return invalid("the rule '{}' is defined twice", name);
      named.defined = true;
      LS_ASSIGN(std::vector<Term> body, alternatives(0));
      rules_.define(named.term, std::move(body));
    }
    const Term root = rule("root").term;
    for (const auto& [name, named] : names_) {
      if (!named.defined) return invalid("the rule '{}' is not defined", name);
    }
    return root;
  }

 private:
  struct Named {
    Term term;
    bool defined = false;
  };

  Named& rule(const std::string& name) {
    const auto [entry, added] = names_.try_emplace(name);
    if (added) entry->second.term = rules_.declare();
    return entry->second;
  }

  void skip_space() {
    while (in_.peek() == '#' || std::u32string_view(U" \t\r\n\uFEFF").find(in_.peek()) != npos) {
      if (in_.take() != '#') continue;
      while (!in_.done() && in_.take() != '\n') {
      }
    }
  }

  std::string take_name() {
    std::string name;
    for (char32_t c = in_.peek(); c < 128; c = in_.peek()) {
      if (!std::isalnum(static_cast<int>(c)) && c != '-' && c != '_') break;
      name += static_cast<char>(in_.take());
    }
    return name;
  }

  // A rule goes on, over any number of lines, until the next one begins.
  bool sequence_ends() {
    skip_space();
    if (in_.done() || in_.peek() == '|' || in_.peek() == ')') return true;
    const size_t start = in_.position();
    take_name();
    skip_space();
    const bool next_rule = in_.take(U"::=");
    in_.rewind(start);
    return next_rule;
  }

  Result<std::vector<Term>> alternatives(int depth) {
    if (depth > kMaxDepth) return in_.fail(fmt::format("groups nest over {} deep", kMaxDepth));
    std::vector<Term> terms;
    do {
      Term sequence;
      while (!sequence_ends()) {
        LS_ASSIGN(const Term next, element(depth));
        sequence = std::move(sequence) + next;
      }
      terms.push_back(std::move(sequence));
    } while (in_.take(U"|"));
    return terms;
  }

  Result<Term> element(int depth) {
    if (in_.take(U".")) return counted(~CharSet());
    if (in_.take(U"[")) {
      LS_ASSIGN(const CharSet set, in_.char_class());
      return counted(set);
    }
    if (in_.take(U"\"")) {
      LS_ASSIGN(const std::string text, quoted());
      return counted(exactly(text));
    }
    if (in_.take(U"(")) {
      LS_ASSIGN(std::vector<Term> group, alternatives(depth + 1));
      if (!in_.take(U")")) return in_.fail("a ( is not closed");
      return counted(rules_.one_of(std::move(group)));
    }
    const std::string name = take_name();
    if (name.empty()) return in_.fail("expected a string, a class, a group or a rule's name");
    return counted(rule(name).term);
  }

  template <class Repeated>
  Result<Term> counted(const Repeated& repeated) {
    skip_space();
    LS_ASSIGN(const std::optional<Count> count, in_.quantifier());
    return rules_.repeat(repeated, count.value_or(Count{1, 1}));
  }

  Result<std::string> quoted() {
    std::string text;
    while (!in_.take(U"\"")) {
      if (in_.done()) return in_.fail("a string is not closed");
      if (!in_.take(U"\\")) {
        text += encode_utf8(in_.take());
        continue;
      }
      LS_ASSIGN(const CharSet escaped, in_.escape());
      if (!escaped.single()) return in_.fail("a string cannot hold a class");
      text += encode_utf8(*escaped.single());
    }
    return text;
  }

  static constexpr size_t npos = std::u32string_view::npos;

  Rules& rules_;
  Scanner in_;
  std::map<std::string, Named> names_;
};

}  // namespace

Result<Term> write_ebnf(Rules& rules, std::string_view source) {
  if (source.size() > kMaxEbnfBytes) {
    return invalid("it has {} bytes; the limit is {}", source.size(), kMaxEbnfBytes);
  }
  LS_ASSIGN(std::u32string text, decode_utf8(source));
  return EbnfReader(rules, std::move(text)).read();
}

}  // namespace lockstep::grammar
