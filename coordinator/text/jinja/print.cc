#include "coordinator/text/jinja/print.h"

#include <cmath>

#include "coordinator/text/jinja/dict.h"
#include "coordinator/text/jinja/text_search.h"
#include "coordinator/text/jinja/unicode.h"

namespace lockstep::jinja {
namespace {

void write_repr(TextBuilder& out, const Value& value);

std::string escape_in_repr(char32_t code, char32_t quote) {
  if (code == quote || code == '\\') return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code == '\t' ? "\\t" : python_escape(code);
}

void write_string(TextBuilder& out, const Text& text) {
  const std::string_view bytes = text.view();
  const bool doubled = find(bytes, "'") != kNowhere && find(bytes, "\"") == kNowhere;
  const std::string_view quote = doubled ? "\"" : "'";
  spend(bytes.size() / 4);
  out << quote;
  size_t copied = 0;
  for (size_t at = 0; at < bytes.size();) {
    const size_t begin = at;
    const char32_t code = next_code_point(bytes, at);
    if (is_printable(code) && code != '\\' && bytes[begin] != quote[0]) continue;
    out << text.part(copied, begin) << escape_in_repr(code, quote[0]);
    copied = at;
  }
  out << text.from(copied) << quote;
}

void write_items(TextBuilder& out, std::string_view open, const List& items,
                 std::string_view close) {
  out << open;
  for (size_t i = 0; i < items.size(); ++i) write_repr(i > 0 ? out << ", " : out, items[i]);
  out << close;
}

void write_dict(TextBuilder& out, const Dict& dict) {
  out << "{";
  std::string_view separator;
  for (const auto& [key, value] : dict.entries()) {
    write_repr(out << separator, key);
    write_repr(out << ": ", value);
    separator = ", ";
  }
  out << "}";
}

void write_repr(TextBuilder& out, const Value& value) {
  const Nesting nesting;
  if (value.is(Kind::kUndefined)) {
    out << "Undefined";
  } else if (value.is(Kind::kNone)) {
    out << "None";
  } else if (value.is_number()) {
    out << number_repr(value);
  } else if (value.is_markup()) {
    write_string(out << "Markup(", value.as_text());
    out << ")";
  } else if (value.is(Kind::kString)) {
    write_string(out, value.as_text());
  } else if (value.is(Kind::kList)) {
    write_items(out, "[", value.list(), "]");
  } else if (value.is(Kind::kTuple)) {
    write_items(out, "(", value.list(), value.list().size() == 1 ? ",)" : ")");
  } else if (value.has_list()) {
    write_items(out << value.type_name(), "([", value.list(), "])");
  } else if (value.is(Kind::kDict)) {
    write_dict(out, value.as_dict());
  } else if (value.is(Kind::kNamespace)) {
    write_dict(out << "<Namespace ", value.as_dict());
    out << ">";
  } else {
    // Python prints most of these with their address.
    out << "<" << value.type_name() << ">";
  }
}

}  // namespace

Text to_text(const Value& value) {
  if (value.is(Kind::kString)) return value.as_text();
  return value.is(Kind::kUndefined) ? Text() : to_repr(value);
}

Text to_repr(const Value& value) {
  TextBuilder out;
  write_repr(out, value);
  return out.finish();
}

std::string number_repr(const Value& number) {
  if (number.is(Kind::kBool)) return number.truthy() ? "True" : "False";
  if (number.is(Kind::kInt)) return std::to_string(number.as_integer());
  if (number.is(Kind::kHugeInt)) return std::to_string(static_cast<uint64_t>(number.as_number()));
  const auto value = static_cast<double>(number.as_number());
  if (std::isnan(value)) return "nan";
  // fmt, like Python, prints the shortest digits, with an exponent outside [1e-4, 1e16).
  std::string digits = fmt::format("{}", value);
  if (digits.find_first_not_of("-0123456789") == std::string::npos) digits += ".0";
  return digits;
}

Text indentation(const Value& width) {
  if (width.is(Kind::kString)) return width.as_text();
  TextBuilder out;
  if (width.as_integer() > 0) out.repeat(Text::borrow(" "), width.as_integer());
  return out.finish();
}

Text escape_html(const Value& value) {
  static constexpr std::string_view kEntities[][2] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  Text text = to_text(value);
  if (value.is_markup()) return text;
  for (const auto& [plain, entity] : kEntities) {
    if (find(text.view(), plain) == kNowhere) continue;
    text = replace(text, Text::borrow(plain), Text::borrow(entity), -1);
  }
  return text;
}

}  // namespace lockstep::jinja
