#include <algorithm>

#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/format.h"
#include "coordinator/text/jinja/text_search.h"
#include "coordinator/text/jinja/unicode.h"

namespace lockstep::jinja {
namespace {

// Markup stays markup.
Value like(const Value& self, const Text& text) {
  return self.is_markup() ? Value::markup(text) : Value(text);
}

template <Casing kCasing>
Value recase(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return like(self, change_case(self.as_text(), kCasing));
}

template <Side kSide>
Value strip_method(const Value& self, const Arguments& arguments) {
  return like(self, strip(self.as_text(), kSide, arguments.bind({"chars"}).text(0)));
}

template <Side kSide>
Value split_method(const Value& self, const Arguments& arguments) {
  const Bound bound = arguments.bind({"sep", "maxsplit"});
  return split(self.as_text(), bound.text(0), bound.integer_or(1, -1), kSide);
}

Value split_lines_method(const Value& self, const Arguments& arguments) {
  return split_lines(self.as_text(), arguments.bind({"keepends"}).flag(0));
}

template <Side kSide>
Value partition(const Value& self, const Arguments& arguments) {
  const Text separator = arguments.only("sep").as_text();
  const List parts = split(self.as_text(), separator, 1, kSide);
  if (parts.size() == 2) return Value::tuple({parts[0], separator, parts[1]});
  return kSide == Side::kLeft ? Value::tuple({self, Text(), Text()})
                              : Value::tuple({Text(), Text(), self});
}

Value replace_method(const Value& self, const Arguments& arguments) {
  const Bound bound = arguments.bind({"old", "new", "count"}, 2);
  return replace(self.as_text(), bound[0].as_text(), bound[1].as_text(), bound.integer_or(2, -1));
}

// The arguments (wanted, start, end) of the methods that search.
struct Search {
  Search(const Value& self, const Arguments& arguments) {
    const Bound bound = arguments.bind({"sub", "start", "end"}, 1);
    const std::string_view text = self.as_text().view();
    const size_t end = bound.is_set(2) ? offset_of(text, bound[2].as_integer()) : text.size();
    wanted = bound[0];
    begin = offset_of(text, bound.integer_or(1, 0));
    possible = begin <= end && (begin < text.size() || bound.integer_or(1, 0) <= length(self));
    if (possible) window = text.substr(begin, end - begin);
  }

  Value wanted;
  size_t begin = 0;
  bool possible = false;  // if not, even an empty string is not found
  std::string_view window;
};

template <Side kSide>
Value has_affix(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const bool several = search.wanted.is(Kind::kTuple);
  for (const Value& choice : several ? search.wanted.list() : List(&search.wanted, 1)) {
    const std::string_view affix = choice.as_text().view();
    spend_scanning(affix.size());
    if (kSide == Side::kLeft ? search.window.starts_with(affix) : search.window.ends_with(affix)) {
      return Value::boolean(search.possible);
    }
  }
  return Value::boolean(false);
}

template <Side kSide>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const size_t size = arguments.only("affix").as_text().size();
  if (!has_affix<kSide>(self, arguments).truthy()) return self;
  const Text text = self.as_text();
  return like(self, kSide == Side::kLeft ? text.from(size) : text.part(0, text.size() - size));
}

template <Side kSide, bool kMustExist>
Value position(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const std::string_view wanted = search.wanted.as_text().view();
  const size_t at =
      kSide == Side::kLeft ? find(search.window, wanted) : find_last(search.window, wanted);
  if (search.possible && at != kNowhere) {
    return Value::integer(length(self.as_text().part(0, search.begin + at)));
  }
  if (kMustExist) fail("the substring was not found");
  return Value::integer(-1);
}

Value count(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const std::string_view wanted = search.wanted.as_text().view();
  if (!search.possible) return Value::integer(0);
  if (wanted.empty()) return Value::unsigned_integer(count_code_points(search.window) + 1);
  int64_t found = 0;
  for (size_t at = 0; (at = find(search.window, wanted, at)) != kNowhere; at += wanted.size()) {
    ++found;
  }
  return Value::integer(found);
}

Value join(const Value& self, const Arguments& arguments) {
  const List items = iterate(arguments.only("iterable"));
  TextBuilder out;
  for (size_t i = 0; i < items.size(); ++i) {
    (i > 0 ? out << self.as_text() : out) << items[i].as_text();
  }
  return out.finish();
}

int64_t padding_to(int64_t width, const Value& self) {
  return std::max(width, length(self)) - length(self);
}

// The text stands at `kSide`.
template <Side kSide>
Value justify(const Value& self, const Arguments& arguments) {
  const Bound bound = arguments.bind({"width", "fillchar"}, 1);
  const Text fill = bound.text(1).value_or(Text::borrow(" "));
  if (length(fill) != 1) fail("the fill must be one character");
  const int64_t width = bound[0].as_integer();
  const int64_t padding = padding_to(width, self);
  const int64_t centered = padding / 2 + (padding & width & 1);
  const int64_t before = kSide == Side::kLeft ? 0 : kSide == Side::kRight ? padding : centered;
  TextBuilder out;
  out.repeat(fill, before);
  (out << self.as_text()).repeat(fill, padding - before);
  return like(self, out.finish());
}

Value zero_fill(const Value& self, const Arguments& arguments) {
  const Text text = self.as_text();
  const size_t sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  TextBuilder out;
  out << text.part(0, sign);
  out.repeat(Text::borrow("0"), padding_to(arguments.only("width").as_integer(), self));
  return (out << text.from(sign)).finish();
}

bool has_any(const Value& self, bool (*predicate)(char32_t), bool wanted) {
  const std::string_view text = self.as_text().view();
  for (size_t at = 0; at < text.size(); spend(1)) {
    if (predicate(next_code_point(text, at)) == wanted) return true;
  }
  return false;
}

template <bool (*kPredicate)(char32_t)>
Value is_all(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean(self.truthy() && !has_any(self, kPredicate, false));
}

template <bool (*kCase)(char32_t), bool (*kOtherCase)(char32_t)>
Value is_in_case(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean(has_any(self, kCase, true) && !has_any(self, kOtherCase, true));
}

Value format(const Value& self, const Arguments& arguments) {
  return format_braces(self.as_text(), arguments);
}

constexpr Builtin kMethods[] = {
    {"strip", strip_method<Side::kBoth>},
    {"lstrip", strip_method<Side::kLeft>},
    {"rstrip", strip_method<Side::kRight>},
    {"split", split_method<Side::kLeft>},
    {"rsplit", split_method<Side::kRight>},
    {"splitlines", split_lines_method},
    {"partition", partition<Side::kLeft>},
    {"rpartition", partition<Side::kRight>},
    {"startswith", has_affix<Side::kLeft>},
    {"endswith", has_affix<Side::kRight>},
    {"removeprefix", remove_affix<Side::kLeft>},
    {"removesuffix", remove_affix<Side::kRight>},
    {"find", position<Side::kLeft, false>},
    {"rfind", position<Side::kRight, false>},
    {"index", position<Side::kLeft, true>},
    {"rindex", position<Side::kRight, true>},
    {"count", count},
    {"replace", replace_method},
    {"join", join},
    {"format", format},
    {"lower", recase<Casing::kLower>},
    {"upper", recase<Casing::kUpper>},
    {"capitalize", recase<Casing::kCapitalize>},
    {"title", recase<Casing::kTitle>},
    {"ljust", justify<Side::kLeft>},
    {"rjust", justify<Side::kRight>},
    {"center", justify<Side::kBoth>},
    {"zfill", zero_fill},
    {"isspace", is_all<is_space>},
    {"isalpha", is_all<is_letter>},
    {"isalnum", is_all<is_alphanumeric>},
    {"isdigit", is_all<is_digit>},
    {"isdecimal", is_all<is_digit>},
    {"islower", is_in_case<is_lower, is_upper>},
    {"isupper", is_in_case<is_upper, is_lower>},
};

}  // namespace

Builtins string_methods() { return kMethods; }

}  // namespace lockstep::jinja
