#include "grammar/scalars.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace lockstep::grammar {
namespace {

// Digits are bounded so that every parser takes the numeral, and a model cannot go on for ever.
constexpr std::string_view kInteger = R"(0|-?[1-9]\d{0,18})";
constexpr std::string_view kNumber = R"(-?(0|[1-9]\d{0,18})(\.\d{1,20})?([eE][+-]?\d{1,2})?)";
constexpr int kEndlessDigits = 9;
// Bounds are read as doubles, which hold the integers below this one exactly.
constexpr double kExactIntegers = 9007199254740992.0;
constexpr int64_t kMaxListedMultiples = 1000;
constexpr int64_t kMaxModulus = 100;

// A surrogate comes only in a pair.
constexpr std::string_view kEscape =
    R"(["\\/bfnrt]|u([0-9a-cefA-CEF][0-9a-fA-F]{3}|[dD][0-7][0-9a-fA-F]{2})"
    R"(|[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}))";

CharSet needs_escape() { return {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}; }

// Each allows the usual spellings of its format, and only valid ones.
const std::map<std::string, std::string>& formats() {
  static const auto table = [] {
    const std::string year = R"((0\d\d[1-9]|[1-9]\d{3}))";
    const std::string leap = R"(([1-9]\d(0[48]|[2468][048]|[13579][26])|2000))";
    const std::string date = "(" + year +
                             R"(-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
                             "|(0[13578]|1[02])-31)|" +
                             leap + "-02-29)";
    const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
    const std::string time = clock + R"(:[0-5]\d(\.\d{1,6})?(Z|[+-])" + clock + ")";
    const std::string hours = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
    const std::string labels = R"(([a-z0-9]+(-[a-z0-9]+)*\.)+[a-z]{2,})";
    const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
    const std::string word = "[0-9a-f]{1,4}";
    const std::string words = "(" + word + "(:" + word + "){0,2})?";
    return std::map<std::string, std::string>{
        {"date", date},
        {"time", time},
        {"date-time", date + "T" + time},
        {"duration",
         R"(P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)()" + hours + ")?|" + hours + R"(|\d+W))"},
        {"email", R"([\w+-]+(\.[\w+-]+)*@)" + labels},
        {"hostname", labels},
        {"ipv4", byte + "(\\." + byte + "){3}"},
        {"ipv6", word + "(:" + word + "){7}|" + words + "::" + words},
        {"uuid", "[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}"},
    };
  }();
  return table;
}

// Unset if only the length is limited.
Result<std::optional<Pattern>> pattern_of(const StringLimits& limits) {
  // zod gives this with every address. It looks ahead, and our own addresses all match it.
  constexpr std::string_view kZodEmail =
      R"(^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+)"
      R"([A-Za-z]{2,}$)";
  if (limits.pattern) {
    auto pattern = limits.pattern == kZodEmail ? parse_pattern(formats().at("email"))
                                               : parse_pattern(*limits.pattern, Anchoring::kSchema);
    if (!pattern) return within("'pattern'", pattern.error());
    if (fit_length(*pattern, limits.length)) return std::move(*pattern);
    return invalid(
        "'minLength' and 'maxLength' need a 'pattern' in which one repetition can meet them; put "
        "the lengths in the pattern");
  }
  const auto known = formats().find(limits.format);
  if (known == formats().end()) return std::nullopt;
  LS_ASSIGN(Pattern pattern, parse_pattern(known->second));
  if (!fit_length(pattern, limits.length)) return std::nullopt;
  return pattern;
}

// Moves a bound that is past the exact integers inwards. False if that leaves no numbers.
bool clamp_bounds(std::optional<Bound>& lower, std::optional<Bound>& upper) {
  if (lower && lower->value <= -kExactIntegers) lower = Bound{1 - kExactIntegers};
  if (upper && upper->value >= kExactIntegers) upper = Bound{kExactIntegers - 1};
  return !(lower && lower->value >= kExactIntegers) && !(upper && upper->value <= -kExactIntegers);
}

}  // namespace

Scalars::Scalars(Rules& rules)
    : rules_(rules),
      escape_(write_pattern(rules, *parse_pattern(kEscape))),
      rest_(rules.declare()) {
  rules.define(rest_, {exactly("\""), rules.character(~needs_escape()) + rest_,
                       exactly("\\") + escape_ + rest_});
}

Term Scalars::shared(Term term) { return rules_.one_of({std::move(term), rules_.one_of({})}); }

// The rest of a string, of `least` to `most` characters. rests[n] is a rest of up to n units.
//
// XGrammar counts only runs of plain characters quickly. So a run that ends in an escape is charged
// a whole number of units, a power of two, and the rest of the string has what is left.
Term Scalars::rest_within(int least, int most, int unit, const std::vector<Term>& rests) {
  const CharSet plain = ~needs_escape();
  std::vector<Term> ways = {rules_.repeat(plain, {least, most}) + exactly("\"")};
  int shortest = std::max(least - 1, 0);
  for (int units = 1; units * unit <= most; units *= 2) {
    const int longest = units * unit - 1;
    if (longest < shortest) continue;
    ways.push_back(rules_.repeat(plain, {shortest, longest}) + exactly("\\") + escape_ +
                   rests[most / unit - units]);
    shortest = longest + 1;
  }
  return rules_.one_of(std::move(ways));
}

Term Scalars::counted_string(Count length) {
  const CharSet plain = ~needs_escape();
  if (!length.most) {
    if (length.least == 0) return rest_;
    const Term escaped = exactly("\\") + escape_ + rest_;
    if (length.least == 1) return rules_.one_of({rules_.character(plain) + rest_, escaped});
    return rules_.one_of({rules_.repeat(plain, length) + exactly("\""),
                          rules_.repeat(plain, {length.least - 1}) + escaped});
  }
  if (length.least > *length.most) return rules_.one_of({});
  // Units are powers of two, so that strings of different limits share their rests.
  constexpr int kMostUnits = 16;
  int unit = 8;
  while (*length.most / unit > kMostUnits) unit *= 2;
  std::vector<Term> rests;
  for (int units = 0; units < *length.most / unit; ++units) {
    rests.push_back(rest_within(0, units * unit, unit, rests));
  }
  return rest_within(length.least, *length.most, unit, rests);
}

Result<Term> Scalars::string(const StringLimits& limits) {
  LS_ASSIGN(const std::optional<Pattern> pattern, pattern_of(limits));
  const Term quote = exactly("\"");
  if (!pattern) return quote + counted_string(limits.length);
  return shared(quote + write_pattern(rules_, *pattern, {needs_escape(), true}) + quote);
}

Result<Term> Scalars::bare_string(const StringLimits& limits, const std::string& closing) {
  LS_ASSIGN(const std::optional<Pattern> pattern, pattern_of(limits));
  const size_t start = closing.find_first_not_of(" \n");
  const std::string marker = closing.substr(start, closing.find_last_not_of(" \n") + 1 - start);
  const CharSet opening =
      CharSet::of(decode_utf8(closing)->front()) | CharSet::of(decode_utf8(marker)->front());
  const Count length = limits.length;
  if (pattern) return write_pattern(rules_, *pattern, {opening});
  if (length.most && length.least > *length.most) return rules_.one_of({});
  if (length.most || length.least > 1) return rules_.repeat(~opening, length);
  return rules_.repeat(~opening, {length.least, length.least}) + rules_.text_without({marker});
}

Result<Term> Scalars::numerals(const Result<std::string>& regex) {
  LS_TRY(regex);
  if (*regex == "^()$") return rules_.one_of({});  // how XGrammar spells an empty range
  LS_ASSIGN(Pattern pattern, parse_pattern(*regex));
  limit_repeats(pattern, kEndlessDigits);
  return shared(write_pattern(rules_, pattern));
}

Result<Term> Scalars::multiples(int64_t step, std::optional<int64_t> least,
                                std::optional<int64_t> most) {
  std::vector<Term> ways;
  if (least && most && (*most - *least) / step <= kMaxListedMultiples) {
    for (int64_t n = *least / step * step; n <= *most; n += step) {
      if (n >= *least) ways.push_back(exactly(std::to_string(n)));
    }
    return rules_.one_of(std::move(ways));
  }
  if (step > kMaxModulus || most || least > step) {
    return invalid(
        "'multipleOf' needs a range that holds at most {} multiples; or else, to be at most {} "
        "with no 'maximum' and no 'minimum' above it",
        kMaxListedMultiples, kMaxModulus);
  }
  // The digits that may follow, for each remainder of those so far.
  std::vector<Term> after(step);
  for (Term& rule : after) rule = rules_.declare();
  const auto digits = [&](int64_t remainder, int first) {
    std::vector<Term> next;
    for (int digit = first; digit <= 9; ++digit) {
      next.push_back(exactly(std::to_string(digit)) + after[(remainder * 10 + digit) % step]);
    }
    return next;
  };
  for (int64_t remainder = 0; remainder < step; ++remainder) {
    std::vector<Term> next = digits(remainder, 0);
    if (remainder == 0) next.emplace_back();
    rules_.define(after[remainder], std::move(next));
  }
  ways.push_back(rules_.one_of(digits(0, 1)));
  if (!least) ways.push_back(exactly("-") + ways.front());
  if (least <= 0) ways.push_back(exactly("0"));
  return rules_.one_of(std::move(ways));
}

Result<Term> Scalars::integer(const NumberLimits& limits) {
  std::optional<int64_t> least;
  std::optional<int64_t> most;
  if (const auto lower = limits.lower) {
    least = std::llround(lower->exclusive ? std::floor(lower->value) + 1 : std::ceil(lower->value));
  }
  if (const auto upper = limits.upper) {
    most = std::llround(upper->exclusive ? std::ceil(upper->value) - 1 : std::floor(upper->value));
  }
  if (least && most && least > most) return rules_.one_of({});
  const double step = limits.multiple_of.value_or(1);
  if (step < 1 || step >= kExactIntegers || step != std::floor(step)) {
    return invalid("'multipleOf' is supported only for a positive whole number");
  }
  if (step > 1) return multiples(std::llround(step), least, most);
  return numerals(least || most ? integers_between(least, most) : std::string(kInteger));
}

Result<Term> Scalars::number(const NumberLimits& limits) {
  NumberLimits near = limits;
  auto& [lower, upper, multiple_of, whole] = near;
  if (!clamp_bounds(lower, upper))
    return invalid("'minimum' and 'maximum' must admit a number within ±2^53");
  if (whole || multiple_of) return integer(near);
  if (!lower && !upper) return numerals(std::string(kNumber));
  // A numeral just inside a large bound could be read back as the bound itself.
  if (lower && lower->exclusive) lower->value = std::nextafter(lower->value, kExactIntegers);
  if (upper && upper->exclusive) upper->value = std::nextafter(upper->value, -kExactIntegers);
  if (lower && upper && lower->value > upper->value) return rules_.one_of({});
  return numerals(decimals_between(lower, upper));
}

}  // namespace lockstep::grammar
