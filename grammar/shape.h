#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace lockstep::grammar {

// The markers of arguments that are written one by one, as GLM writes them:
//   before_key KEY before_value VALUE after_value
// A string VALUE is bare, and any other is JSON.
struct ArgumentTags {
  std::string before_key;    // "<arg_key>"
  std::string before_value;  // "</arg_key>\n<arg_value>"
  std::string after_value;   // "</arg_value>\n"
  std::string before_json;   // if not empty, it replaces before_value where VALUE is not a string
};

// What an output must look like, in bytes: a marker token counts as the bytes that TokenBytes gives
// it. Build one with the functions below, which check nothing; `make` checks it all.
struct Shape {
  enum class Kind {
    kLiteral,
    kText,
    kWhitespace,
    kJson,
    kArguments,
    kTaggedArguments,
    kElementArguments,
    kRegex,
    kEbnf,
    kSequence,
    kOneOf,
    kRepeat,
  };

  Kind kind = Kind::kLiteral;
  std::string source;                // a literal, schema, regular expression or EBNF grammar
  std::vector<std::string> markers;  // what kText may not hold, the four ArgumentTags, or a prefix
  std::vector<Shape> parts;
  int least = 0;
  std::optional<int> most;
};

Shape literal(std::string text);
// Any text, even none, in which no marker occurs.
Shape text_without(std::vector<std::string> markers);
// Any text up to the first `marker`, and the marker.
Shape text_until(std::string marker);
// A few spaces, tabs and newlines, or none.
Shape whitespace();

// Schemas are JSON text, and properties are written in its order. No whitespace surrounds a value.
Shape json(std::string schema);
Shape json_object();
// An object that fits a tool's `parameters`, which may be empty text, or leave out "type".
Shape arguments(std::string parameters);
Shape tagged_arguments(std::string parameters, ArgumentTags tags);
// Nested XML, with `prefix` before every tag: <KEY>VALUE</KEY> for a member, <item>VALUE</item> for
// an array's item, and bare strings. A key that the schema leaves free need not be closed by
// itself.
Shape element_arguments(std::string parameters, std::string prefix);

// The whole text matches.
Shape regex(std::string pattern);
Shape choice(std::vector<std::string> texts);
// GBNF, starting at the rule `root`.
Shape ebnf(std::string rules);

Shape sequence(std::vector<Shape> parts);
Shape one_of(std::vector<Shape> parts);
// With no `most`, any number of times from `least`.
Shape repeat(Shape part, int least, std::optional<int> most = std::nullopt);
Shape maybe(Shape part);

// The value of Request::grammar, or a kInvalid error that names the cause and may quote the
// client's text. Thread-safe. It can take a large part of a second, so keep it off I/O threads.
Result<std::string> make(const Shape& shape);

}  // namespace lockstep::grammar
