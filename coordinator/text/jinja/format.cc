#include "coordinator/text/jinja/format.h"

#include <algorithm>
#include <cmath>

#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/dict.h"
#include "coordinator/text/jinja/print.h"
#include "coordinator/text/jinja/text_search.h"

namespace lockstep::jinja {
namespace {

constexpr int64_t kMaxWidth = 100'000;

struct Spec {
  Text fill = Text::borrow(" ");
  char align = 0;  // '=' pads between the sign and the digits
  char sign = 0;
  int64_t width = 0;
  int64_t precision = -1;
  char type = 0;
};

// Takes the first character of `rest` if it is one of `choices`. Otherwise gives 0.
char take_any(Text& rest, std::string_view choices) {
  if (rest.empty() || choices.find(rest.view()[0]) == kNowhere) return 0;
  const char taken = rest.view()[0];
  rest = rest.from(1);
  return taken;
}

int64_t take_number(Text& rest) {
  int64_t number = 0;
  while (const char digit = take_any(rest, "0123456789")) {
    number = number * 10 + (digit - '0');
    if (number > kMaxWidth) fail("a number in a format exceeds the limit of {}", kMaxWidth);
  }
  return number;
}

// Takes the text before `closer`, and the closer.
Text take_until(Text& rest, std::string_view closer) {
  const size_t end = find(rest.view(), closer);
  if (end == kNowhere) fail("a format lacks '{}'", closer);
  const Text taken = rest.part(0, end);
  rest = rest.from(end + 1);
  return taken;
}

void take_size_and_type(Text& rest, Spec& spec, std::string_view types) {
  spec.width = take_number(rest);
  if (take_any(rest, ".")) spec.precision = take_number(rest);
  spec.type = take_any(rest, types);
}

std::string digits_of(const Value& number, const Spec& spec) {
  const std::string_view type(&spec.type, 1);
  if (std::string_view("dxXob").find(spec.type) != kNowhere) {
    return fmt::format(fmt::runtime(fmt::format("{{:{}}}", type)), number.as_integer());
  }
  if (spec.type == 0 && spec.precision < 0) return number_repr(number);
  if (spec.type == 0 || spec.type == 's') fail("a format needs the type of its number");
  const int64_t precision = spec.precision < 0 ? 6 : spec.precision;
  spend(precision);
  return fmt::format(fmt::runtime(fmt::format("{{:.{}{}}}", precision, type)),
                     static_cast<double>(number.as_number()));
}

void write_padded(TextBuilder& out, std::string_view sign, const Text& body, const Spec& spec) {
  const int64_t padding = std::max<int64_t>(spec.width - std::ssize(sign) - length(body), 0);
  const int64_t before = spec.align == '<' ? 0 : spec.align == '^' ? padding / 2 : padding;
  if (spec.align == '=') out << sign;
  out.repeat(spec.fill, before);
  if (spec.align != '=') out << sign;
  (out << body).repeat(spec.fill, padding - before);
}

void write_field(TextBuilder& out, const Value& value, Spec spec) {
  if (value.is(Kind::kString) && (spec.type == 0 || spec.type == 's')) {
    Text text = value.as_text();
    if (spec.precision >= 0) text = text.part(0, offset_of(text.view(), spec.precision));
    if (!spec.align) spec.align = '<';
    return write_padded(out, "", text, spec);
  }
  if (!value.is_number()) value.fail_expecting("a number for this format");
  const Text digits = (TextBuilder() << digits_of(value, spec)).finish();
  if (digits.view().starts_with('-')) return write_padded(out, "-", digits.from(1), spec);
  write_padded(out, spec.sign == '+' ? "+" : spec.sign == ' ' ? " " : "", digits, spec);
}

Spec take_percent_spec(Text& rest) {
  Spec spec{.align = '>'};
  bool zeros = false;
  while (const char flag = take_any(rest, "-+ 0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '0') zeros = true;
    if (flag == '+' || (flag == ' ' && !spec.sign)) spec.sign = flag;
  }
  take_size_and_type(rest, spec, "srdixXoeEfFgG");
  if (!spec.type) fail("the format '%{}' is not supported", excerpt(rest));
  if (spec.type == 'i') spec.type = 'd';
  if (zeros && spec.align == '>' && spec.type != 's' && spec.type != 'r') {
    spec.fill = Text::borrow("0");
    spec.align = '=';
  }
  return spec;
}

void write_percent_field(TextBuilder& out, Value value, Spec spec) {
  if (spec.type == 's' || spec.type == 'r') {
    value = spec.type == 's' ? to_text(value) : to_repr(value);
    spec.type = 's';
  } else if (spec.type == 'd' && value.is(Kind::kFloat)) {
    value = find_filter("int")->call(value, {});
  }
  write_field(out, value, spec);
}

Spec parse_brace_spec(Text rest) {
  Spec spec;
  Text after_fill = rest.from(offset_of(rest.view(), 1));
  if ((spec.align = take_any(after_fill, "<>^="))) {
    spec.fill = rest.part(0, offset_of(rest.view(), 1));
    rest = after_fill;
  } else {
    spec.align = take_any(rest, "<>^=");
  }
  spec.sign = take_any(rest, "+- ");
  if (!spec.align && take_any(rest, "0")) {
    spec.fill = Text::borrow("0");
    spec.align = '=';
  }
  take_size_and_type(rest, spec, "sdxXobeEfFgG");
  if (!rest.empty()) fail("the format '{}' is not supported", excerpt(rest));
  return spec;
}

Value brace_argument(Text name, const Arguments& arguments, size_t& next) {
  for (const auto& named : arguments.named) {
    spend_scanning(name.size());
    if (named.name.view() == name.view()) return named.value;
  }
  Text rest = name;
  const size_t index = name.empty() ? next++ : take_number(rest);
  if (!rest.empty() || index >= arguments.positional.size()) {
    fail("format has no argument for '{{{}}}'", excerpt(name));
  }
  return arguments.positional[index];
}

void write_brace_field(TextBuilder& out, Text field, const Arguments& arguments, size_t& next) {
  const size_t name_end = std::min(field.view().find_first_of("!:"), field.size());
  Value value = brace_argument(field.part(0, name_end), arguments, next);
  field = field.from(name_end);
  if (take_any(field, "!")) {
    const char conversion = take_any(field, "rs");
    if (!conversion) fail("a format's conversion must be !r or !s");
    value = conversion == 'r' ? to_repr(value) : to_text(value);
  }
  take_any(field, ":");
  write_field(out, field.empty() ? Value(to_text(value)) : value, parse_brace_spec(field));
}

}  // namespace

Text format_percent(const Text& pattern, const Value& values) {
  const List items = values.is(Kind::kTuple) ? values.list() : List(&values, 1);
  TextBuilder out;
  size_t used = 0;
  Text rest = pattern;
  spend(pattern.size());
  while (find(rest.view(), "%") != kNowhere) {
    out << take_until(rest, "%");
    if (take_any(rest, "%")) {
      out << "%";
      continue;
    }
    const Value* value = take_any(rest, "(")   ? values.as_dict().find(take_until(rest, ")"))
                         : used < items.size() ? &items[used++]
                                               : nullptr;
    if (!value) fail("the format lacks an argument");
    write_percent_field(out, *value, take_percent_spec(rest));
  }
  const bool mapping =
      values.is(Kind::kDict) || values.is(Kind::kList) || values.is(Kind::kUndefined);
  if (used < items.size() && !mapping) fail("the format has too many arguments");
  return (out << rest).finish();
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  TextBuilder out;
  size_t next = 0;
  Text rest = pattern;
  spend(pattern.size());
  for (size_t at = 0; (at = rest.view().find_first_of("{}")) != kNowhere;) {
    const Text brace = rest.part(at, at + 1);
    out << rest.part(0, at);
    rest = rest.from(at + 1);
    if (take_any(rest, brace.view())) {
      out << brace;
    } else if (brace.view() == "{") {
      write_brace_field(out, take_until(rest, "}"), arguments, next);
    } else {
      fail("a format has a single '}}'");
    }
  }
  return (out << rest).finish();
}

}  // namespace lockstep::jinja
