#include "grammar/rules.h"

#include <algorithm>

#include "grammar/library.h"
#include "grammar/limits.h"

namespace lockstep::grammar {
namespace {

std::string spell(char32_t c) {
  if ((c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z')) {
    return std::string(1, static_cast<char>(c));
  }
  const auto code = static_cast<uint32_t>(c);
  return code > 0xFFFF ? fmt::format("\\U{:08x}", code) : fmt::format("\\u{:04x}", code);
}

std::string spell(const CharSet& set) {
  std::string members;
  for (const auto [first, last] : set.runs()) {
    members += first == last ? spell(first) : spell(first) + "-" + spell(last);
  }
  return members;
}

std::string spell(Count count) {
  if (count.least == 1 && count.most == 1) return "";
  if (count.least == 0 && !count.most) return "*";
  return fmt::format("{{{},{}}}", count.least, count.most ? std::to_string(*count.most) : "");
}

}  // namespace

Term operator+(Term left, const Term& right) {
  if (!left.ebnf.empty() && !right.ebnf.empty()) left.ebnf += ' ';
  left.ebnf += right.ebnf;
  left.rules.insert(left.rules.end(), right.rules.begin(), right.rules.end());
  return left;
}

Term exactly(std::string_view text) {
  if (text.empty()) return {};
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    const auto byte = static_cast<unsigned char>(c);
    quoted += byte < ' ' ? spell(char32_t{byte}) : std::string(1, c);
  }
  return {quoted + '"'};
}

Term Rules::declare() {
  const int rule = static_cast<int>(rules_.size());
  rules_.emplace_back();
  return {fmt::format("r{}", rule), {rule}};
}

void Rules::define(const Term& rule, std::vector<Term> alternatives) {
  for (const Term& term : alternatives) bytes_ += term.ebnf.size() + 1;
  rules_[rule.rules.front()] = std::move(alternatives);
}

Term Rules::one_of(std::vector<Term> alternatives) {
  if (alternatives.size() == 1) return std::move(alternatives.front());
  std::string key;
  for (const Term& term : alternatives) key += term.ebnf + "|";
  drafted_bytes_ += key.size();
  const auto [entry, added] = shared_.try_emplace(std::move(key));
  if (added) {
    entry->second = declare();
    define(entry->second, std::move(alternatives));
  }
  return entry->second;
}

Term Rules::repeat(const Term& term, Count count) {
  if (count.most == 0 || term.ebnf.empty()) return {};
  if (count.most == 1) return count.least == 1 ? term : one_of({{}, term});
  if (count.least == 0 && !count.most) {
    Term rest = declare();
    define(rest, {{}, term + rest});
    return rest;
  }
  // A count that may be zero is an alternative of its own, which stays if `term` is left out.
  if (count.least == 0) return one_of({{}, repeat(term, {1, count.most})});
  Term once = declare();
  define(once, {term});
  if (!count.most) return repeat(once, {count.least, count.least}) + repeat(once, {0});
  once.ebnf += spell(count);
  return once;
}

Term Rules::repeat(const CharSet& characters, Count count) {
  const CharSet set = characters - CharSet::of(kEndByte);
  if (set.empty()) return repeat(one_of({}), count);
  if (count.most == 0) return {};
  if (set.single() && count.least == 1 && count.most == 1)
    return exactly(encode_utf8(*set.single()));
  const std::string listed = "[" + spell(set) + "]";
  if (count.least == 1 && !count.most) return {listed + " " + listed + "*"};
  // XGrammar unrolls a count, at a pass over the tokens for each turn, unless the class is negated
  // and a literal follows that it excludes.
  const int few_turns = set.runs().back().last < 128 ? 4 : 1;
  if (count.most.value_or(count.least) <= few_turns) return {listed + spell(count)};
  return {"[^" + spell(~set) + "\\ud800-\\udfff]" + spell(count)};
}

Term Rules::text_without(const std::vector<std::string>& markers) {
  if (markers.empty()) return repeat(~CharSet(), {0});
  std::string list;
  for (const std::string& marker : markers)
    list += (list.empty() ? "" : ",") + exactly(marker).ebnf;
  const std::string macro = "TagDispatch(loop_after_dispatch=false,excludes=(" + list + "))";
  const auto [entry, added] = shared_.try_emplace(macro);
  if (added) {
    entry->second = declare();
    define(entry->second, {{macro}});
  }
  return entry->second;
}

Status Rules::check_size() const {
  if (rules_.size() > kMaxRules) return invalid("the grammar has over {} rules", kMaxRules);
  if (bytes_ > kMaxGrammarBytes) return invalid("the grammar has over {} bytes", kMaxGrammarBytes);
  if (drafted_bytes_ > kMaxDraftedBytes) {
    return invalid("the grammar has over {} bytes before its parts are shared", kMaxDraftedBytes);
  }
  return {};
}

std::vector<bool> Rules::completable() const {
  struct Alternative {
    int rule;
    size_t awaited;
  };
  std::vector<Alternative> alternatives;
  std::vector<std::vector<size_t>> users(rules_.size());
  std::vector<int> proved;
  for (int rule = 0; rule < std::ssize(rules_); ++rule) {
    for (const Term& term : rules_[rule]) {
      for (const int used : term.rules) users[used].push_back(alternatives.size());
      alternatives.push_back({rule, term.rules.size()});
      if (term.rules.empty()) proved.push_back(rule);
    }
  }
  std::vector<bool> result(rules_.size());
  while (!proved.empty()) {
    const int rule = proved.back();
    proved.pop_back();
    if (result[rule]) continue;
    result[rule] = true;
    for (const size_t user : users[rule]) {
      if (--alternatives[user].awaited == 0) proved.push_back(alternatives[user].rule);
    }
  }
  return result;
}

Result<std::string> Rules::print(const Term& root) const {
  Rules whole = *this;
  const Term start = whole.declare();
  whole.define(start, {root + exactly({&kEndByte, 1})});
  LS_TRY(whole.check_size());
  const std::vector<bool> live = whole.completable();
  if (!live.back()) return invalid("no output can satisfy it");

  std::string text = fmt::format("root ::= {}\n", start.ebnf);
  for (size_t rule = 0; rule < live.size(); ++rule) {
    if (!live[rule]) continue;
    text += fmt::format("r{} ::=", rule);
    std::string_view separator = " ";
    for (const Term& term : whole.rules_[rule]) {
      if (!std::ranges::all_of(term.rules, [&](int used) { return live[used]; })) continue;
      text += fmt::format("{}{}", separator, term.ebnf.empty() ? "\"\"" : term.ebnf);
      separator = " | ";
    }
    text += '\n';
  }
  return text;
}

}  // namespace lockstep::grammar
