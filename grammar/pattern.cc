#include "grammar/pattern.h"

#include <algorithm>
#include <limits>

#include "grammar/limits.h"

namespace lockstep::grammar {
namespace {

using Kind = Pattern::Kind;

Pattern character(CharSet set) { return {.kind = Kind::kCharacter, .set = std::move(set)}; }

Pattern repeated(Pattern part, Count count) {
  Pattern whole{.kind = Kind::kRepeat, .count = count};
  whole.parts.push_back(std::move(part));
  return whole;
}

Result<Pattern> parse_alternatives(Scanner& in, int depth);

Result<Pattern> parse_group(Scanner& in, int depth) {
  if (depth >= kMaxDepth) return in.fail(fmt::format("groups nest over {} deep", kMaxDepth));
  if (in.take(U"?=") || in.take(U"?!") || in.take(U"?<=") || in.take(U"?<!")) {
    return in.fail("lookahead and lookbehind are not supported");
  }
  if (in.take(U"?<") || in.take(U"?P<")) {
    while (!in.done() && in.take() != '>') {
    }
  } else if (!in.take(U"?:") && in.peek() == '?') {
    return in.fail("flags are not supported");
  }
  LS_ASSIGN(Pattern group, parse_alternatives(in, depth + 1));
  if (!in.take(U")")) return in.fail("a ( is not closed");
  return group;
}

Result<Pattern> parse_atom(Scanner& in, int depth) {
  LS_ASSIGN(const std::optional<Count> stray, in.quantifier());
  if (stray) return in.fail("there is nothing to repeat");
  if (in.take(U"^") || in.take(U"\\A")) return Pattern{Kind::kStart};
  if (in.take(U"$") || in.take(U"\\Z") || in.take(U"\\z")) return Pattern{Kind::kEnd};
  if (in.take(U"(")) return parse_group(in, depth);
  if (in.take(U"[")) return in.char_class().map(character);
  if (in.take(U"\\")) return in.escape().map(character);
  if (in.take(U".")) return character(~CharSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}});
  return character(CharSet::of(in.take()));
}

// A kOneOf of kSequence.
Result<Pattern> parse_alternatives(Scanner& in, int depth) {
  Pattern whole{Kind::kOneOf};
  do {
    Pattern& sequence = whole.parts.emplace_back();
    while (!in.done() && in.peek() != '|' && in.peek() != ')') {
      LS_ASSIGN(Pattern atom, parse_atom(in, depth));
      LS_ASSIGN(const std::optional<Count> count, in.quantifier());
      if (count) in.take(U"?");  // a lazy repetition matches the same whole texts
      sequence.parts.push_back(count ? repeated(std::move(atom), *count) : std::move(atom));
    }
  } while (in.take(U"|"));
  return whole;
}

bool holds(const Pattern& pattern, Kind kind) {
  return pattern.kind == kind ||
         std::ranges::any_of(pattern.parts, [&](const Pattern& part) { return holds(part, kind); });
}

// False if there is one with text on its outer side.
bool remove_anchors(Pattern& pattern, bool first, bool last) {
  if (pattern.kind == Kind::kStart || pattern.kind == Kind::kEnd) {
    const bool outermost = pattern.kind == Kind::kStart ? first : last;
    pattern = {};
    return outermost;
  }
  if (pattern.kind == Kind::kRepeat && pattern.count.most != 1) first = last = false;
  const bool any = pattern.kind != Kind::kSequence;
  for (Pattern& part : pattern.parts) {
    if (!remove_anchors(part, first && (any || &part == &pattern.parts.front()),
                        last && (any || &part == &pattern.parts.back()))) {
      return false;
    }
  }
  return true;
}

// In characters. Both ends stop at kEndless.
struct Length {
  int64_t least = 0;
  int64_t most = 0;
};

constexpr int64_t kEndless = std::numeric_limits<int>::max();

Length length_of(const Pattern& pattern) {
  if (pattern.kind == Kind::kCharacter) return {1, 1};
  Length sum{pattern.kind == Kind::kOneOf ? kEndless : 0, 0};
  for (const Pattern& part : pattern.parts) {
    const auto [least, most] = length_of(part);
    if (pattern.kind == Kind::kOneOf) {
      sum = {std::min(sum.least, least), std::max(sum.most, most)};
    } else if (pattern.kind == Kind::kRepeat) {
      sum = {least * pattern.count.least, most * pattern.count.most.value_or(kEndless)};
    } else {
      sum = {sum.least + least, sum.most + most};
    }
  }
  return {std::min(sum.least, kEndless), std::min(sum.most, kEndless)};
}

bool fit_repeat(Pattern& pattern, Count length) {
  const Length each = length_of(pattern.parts.front());
  if (each.least != each.most || each.least == 0) return false;
  const auto step = static_cast<int>(each.least);
  Count& count = pattern.count;
  if (length.least > 0) count.least = std::max(count.least, (length.least - 1) / step + 1);
  if (length.most) count.most = std::min(count.most.value_or(kMaxCount), *length.most / step);
  return !count.most || count.least <= *count.most;
}

bool fit_sequence(Pattern& pattern, Count length) {
  Pattern* varying = nullptr;
  for (Pattern& part : pattern.parts) {
    const Length each = length_of(part);
    if (each.least != each.most) {
      if (varying) return false;
      varying = &part;
      continue;
    }
    if (each.most > length.most.value_or(kEndless)) return false;
    length.least = static_cast<int>(std::max<int64_t>(0, length.least - each.least));
    if (length.most) *length.most -= static_cast<int>(each.most);
  }
  return varying && fit_length(*varying, length);
}

// The JSON escapes of the set's ASCII characters that need one. Most control characters have only a
// long one, which is wanted only where nothing else matches.
std::vector<Term> escapes_of(const CharSet& set, bool with_long) {
  constexpr std::u32string_view kShort = U"\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  std::vector<Term> escapes;
  for (char32_t c = 0; c <= '\\'; ++c) {
    if (!set.contains(c)) continue;
    if (const size_t i = kShort.find(c); i != kShort.npos) {
      escapes.push_back(exactly(fmt::format("\\{}", kLetters[i])));
    } else if (with_long && c < ' ') {
      escapes.push_back(exactly(fmt::format("\\u{:04x}", static_cast<int>(c))));
    }
  }
  return escapes;
}

// A counted class leaves its escapes out: with them, every mask would try every token.
Term write_characters(Rules& rules, const CharSet& set, Count count, const Spelling& spelling) {
  const CharSet plain = set - spelling.avoided;
  if (!spelling.escaped) return rules.repeat(plain.empty() ? set : plain, count);
  if (plain.empty()) return rules.repeat(rules.one_of(escapes_of(set, true)), count);
  std::vector<Term> escapes = escapes_of(set, false);
  if (escapes.empty() || count.most || count.least > 1) return rules.repeat(plain, count);
  const Term rest = rules.declare();
  rules.define(rest, {{}, rules.character(plain) + rest, rules.one_of(std::move(escapes)) + rest});
  return rules.repeat(plain, {count.least, count.least}) + rest;
}

}  // namespace

Result<Pattern> parse_pattern(std::string_view source, Anchoring anchoring) {
  if (source.size() > kMaxPatternBytes) {
    return invalid("it has {} bytes; the limit is {}", source.size(), kMaxPatternBytes);
  }
  LS_ASSIGN(std::u32string text, decode_utf8(source));
  Scanner in(std::move(text));
  LS_ASSIGN(Pattern pattern, parse_alternatives(in, 0));
  if (!in.done()) return in.fail("a ) has no (");
  for (Pattern& sequence : pattern.parts) {
    const bool start = holds(sequence, Kind::kStart);
    const bool end = holds(sequence, Kind::kEnd);
    if (!remove_anchors(sequence, true, true))
      return invalid("^ and $ are supported only at the ends");
    if (anchoring == Anchoring::kSchema && start != end) {
      sequence.parts.insert(start ? sequence.parts.end() : sequence.parts.begin(),
                            repeated(character(~CharSet()), {0}));
    }
  }
  return pattern;
}

bool fit_length(Pattern& pattern, Count length) {
  const Length has = length_of(pattern);
  if (has.least >= length.least && has.most <= length.most.value_or(kEndless)) return true;
  if (pattern.kind == Kind::kRepeat) return fit_repeat(pattern, length);
  if (pattern.kind == Kind::kSequence) return fit_sequence(pattern, length);
  return pattern.kind == Kind::kOneOf && std::ranges::all_of(pattern.parts, [&](Pattern& part) {
           return fit_length(part, length);
         });
}

void limit_repeats(Pattern& pattern, int most) {
  if (!pattern.count.most) pattern.count.most = std::max(pattern.count.least, most);
  for (Pattern& part : pattern.parts) limit_repeats(part, most);
}

Term write_pattern(Rules& rules, const Pattern& pattern, const Spelling& spelling) {
  if (pattern.kind == Kind::kCharacter) {
    return write_characters(rules, pattern.set, {1, 1}, spelling);
  }
  if (pattern.kind == Kind::kRepeat) {
    const Pattern& part = pattern.parts.front();
    return part.kind == Kind::kCharacter
               ? write_characters(rules, part.set, pattern.count, spelling)
               : rules.repeat(write_pattern(rules, part, spelling), pattern.count);
  }
  std::vector<Term> terms;
  for (const Pattern& part : pattern.parts) terms.push_back(write_pattern(rules, part, spelling));
  if (pattern.kind == Kind::kOneOf) return rules.one_of(std::move(terms));
  Term sequence;
  for (const Term& term : terms) sequence = std::move(sequence) + term;
  return sequence;
}

}  // namespace lockstep::grammar
