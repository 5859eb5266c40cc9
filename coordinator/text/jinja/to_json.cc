#include "coordinator/text/jinja/to_json.h"

#include <algorithm>

#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/compare.h"
#include "coordinator/text/jinja/dict.h"
#include "coordinator/text/jinja/print.h"
#include "coordinator/text/jinja/unicode.h"

namespace lockstep::jinja {
namespace {

std::string escape(uint32_t code) {
  constexpr std::u32string_view kPlain = U"\"\\\n\r\t\b\f";
  if (const size_t at = kPlain.find(code); at != kPlain.npos) return {'\\', "\"\\nrtbf"[at]};
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return escape(0xd800 + ((code - 0x10000) >> 10)) + escape(0xdc00 + (code & 0x3ff));
}

std::string scalar(const Value& value) {
  if (value.is(Kind::kNone)) return "null";
  if (value.is(Kind::kBool)) return value.truthy() ? "true" : "false";
  if (!value.is_number()) value.fail_expecting("a value that JSON can hold");
  const std::string digits = number_repr(value);
  if (digits == "nan") return "NaN";
  return digits == "inf" ? "Infinity" : digits == "-inf" ? "-Infinity" : digits;
}

struct JsonWriter {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator = Text::borrow(", ");
  Text key_separator = Text::borrow(": ");
  TextBuilder out;

  void write(const Value& value, size_t level) {
    const Nesting nesting;
    if (value.is(Kind::kString)) {
      write_string(value.as_text());
    } else if (value.is_array()) {
      write_array(value.list(), level);
    } else if (value.is(Kind::kDict)) {
      write_object(value.as_dict(), level);
    } else {
      out << scalar(value);
    }
  }

  void write_string(const Text& text) {
    spend(text.size() / 4);
    out << "\"";
    size_t copied = 0;
    for (size_t at = 0; at < text.size();) {
      const size_t begin = at;
      const char32_t code = next_code_point(text.view(), at);
      if (code >= ' ' && code != '"' && code != '\\' && (code < 0x7f || !ensure_ascii)) continue;
      out << text.part(copied, begin) << escape(code);
      copied = at;
    }
    out << text.from(copied) << "\"";
  }

  void break_line(size_t level) {
    if (indent) (out << "\n").repeat(*indent, level);
  }

  void write_array(const List& items, size_t level) {
    out << "[";
    for (size_t i = 0; i < items.size(); ++i) {
      if (i > 0) out << item_separator;
      break_line(level + 1);
      write(items[i], level + 1);
    }
    if (!items.empty()) break_line(level);
    out << "]";
  }

  void write_object(const Dict& dict, size_t level) {
    std::vector<const Dict::Entry*> entries;
    for (const Dict::Entry& entry : dict.entries()) entries.push_back(&entry);
    Workspace::current().charge(entries.size() * sizeof(void*));
    if (sort_keys) {
      std::stable_sort(entries.begin(), entries.end(),
                       [](auto* a, auto* b) { return order(a->key, b->key) < 0; });
    }
    out << "{";
    for (const Dict::Entry* entry : entries) {
      if (entry != entries.front()) out << item_separator;
      break_line(level + 1);
      if (entry->key.is(Kind::kString)) {
        write_string(entry->key.as_text());
      } else {
        out << "\"" << scalar(entry->key) << "\"";
      }
      out << key_separator;
      write(entry->value, level + 1);
    }
    if (!entries.empty()) break_line(level);
    out << "}";
  }
};

}  // namespace

Value to_json(const Value& value, const Arguments& arguments) {
  const Bound bound = arguments.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonWriter writer{.ensure_ascii = bound.flag(0), .sort_keys = bound.flag(3)};
  if (bound.is_set(1)) {
    writer.indent = indentation(bound[1]);
    writer.item_separator = Text::borrow(",");
  }
  if (bound.is_set(2)) {
    const List separators = iterate(bound[2]);
    if (separators.size() != 2) fail("tojson needs two separators");
    writer.item_separator = separators[0].as_text();
    writer.key_separator = separators[1].as_text();
  }
  writer.write(value, 0);
  return writer.out.finish();
}

}  // namespace lockstep::jinja
