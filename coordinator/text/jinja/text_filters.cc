#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/dict.h"
#include "coordinator/text/jinja/format.h"
#include "coordinator/text/jinja/print.h"
#include "coordinator/text/jinja/text_search.h"
#include "coordinator/text/jinja/to_json.h"
#include "coordinator/text/jinja/unicode.h"

namespace lockstep::jinja {
namespace {

Value as_string(const Value& input) { return input.is(Kind::kString) ? input : to_text(input); }

Value call_method(std::string_view name, const Value& input, const Arguments& arguments) {
  const Value text = as_string(input);
  return find_method(text, name)->call(text, arguments);
}

// For the filters that are the string method of the same name.
Value same_as_method(const Value& input, const Arguments& arguments) {
  return call_method(arguments.callee, input, arguments);
}

Value string(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  return as_string(input);
}

Value safe(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  return Value::markup(to_text(input));
}

Value escape(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  return Value::markup(escape_html(input));
}

Value title(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  return change_case(to_text(input), Casing::kTitleFilter);
}

Value trim(const Value& input, const Arguments& arguments) {
  return call_method("strip", input, arguments);
}

Value center(const Value& input, const Arguments& arguments) {
  const Value width = arguments.bind({"width"}).value_or(0, Value::integer(80));
  return call_method("center", input, {.positional = {width}});
}

Value replace_filter(const Value& input, const Arguments& arguments) {
  const Bound bound = arguments.bind({"old", "new", "count"}, 2);
  return replace(to_text(input), to_text(bound[0]), to_text(bound[1]), bound.integer_or(2, -1));
}

Value indent(const Value& input, const Arguments& arguments) {
  const Bound bound = arguments.bind({"width", "first", "blank"});
  const Text margin = indentation(bound.value_or(0, Value::integer(4)));
  const List lines = split_lines(input.as_text() + Text::borrow("\n"), false);
  TextBuilder out;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out << "\n";
    if (i == 0 ? bound.flag(1) : bound.flag(2) || lines[i].truthy()) out << margin;
    out << lines[i].as_text();
  }
  return input.is_markup() ? Value::markup(out.finish()) : Value(out.finish());
}

Value truncate(const Value& input, const Arguments& arguments) {
  const Bound bound = arguments.bind({"length", "killwords", "end", "leeway"});
  const int64_t limit = bound.integer_or(0, 255);
  const Text end = bound.text(2).value_or(Text::borrow("..."));
  if (limit < length(end)) fail("truncate needs a length of at least {}", length(end));
  if (length(input) - limit <= bound.integer_or(3, 5)) return input;
  const Text text = input.as_text();
  const Text kept = text.part(0, offset_of(text.view(), limit - length(end)));
  const size_t space = bound.flag(1) ? kNowhere : find_last(kept.view(), " ");
  return (space == kNowhere ? kept : kept.part(0, space)) + end;
}

Value word_count(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  const std::string_view text = to_text(input).view();
  spend(text.size());
  int64_t words = 0;
  bool inside = false;
  for (size_t at = 0; at < text.size();) {
    const char32_t code = next_code_point(text, at);
    const bool wordy = code == '_' || is_alphanumeric(code);
    if (wordy && !inside) ++words;
    inside = wordy;
  }
  return Value::integer(words);
}

Value format(const Value& input, const Arguments& arguments) {
  const std::vector<Value>& values = arguments.positional;
  if (arguments.named.empty()) {
    return format_percent(to_text(input), {List(values.data(), values.size()), Kind::kTuple});
  }
  if (!values.empty()) fail("format takes positional or named arguments, not both");
  return format_percent(to_text(input), Value(arguments.collect_named(Dict::create())));
}

Value default_filter(const Value& input, const Arguments& arguments) {
  const Bound bound = arguments.bind({"default_value", "boolean"});
  const bool absent = input.is(Kind::kUndefined) || (bound.flag(1) && !input.truthy());
  return absent ? bound.value_or(0, Text()) : input;
}

constexpr Builtin kFilters[] = {
    {"tojson", to_json},
    {"trim", trim},
    {"string", string},
    {"default", default_filter},
    {"d", default_filter},
    {"safe", safe},
    {"escape", escape},
    {"e", escape},
    {"lower", same_as_method},
    {"upper", same_as_method},
    {"capitalize", same_as_method},
    {"title", title},
    {"center", center},
    {"replace", replace_filter},
    {"indent", indent},
    {"truncate", truncate},
    {"wordcount", word_count},
    {"format", format},
};

}  // namespace

Builtins text_filters() { return kFilters; }

}  // namespace lockstep::jinja
