#include "grammar/shape.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "grammar/ebnf.h"
#include "grammar/limits.h"
#include "grammar/pattern.h"
#include "grammar/schema.h"

namespace lockstep::grammar {
namespace {

using Kind = Shape::Kind;

constexpr int kMaxWhitespace = 4;

Result<Term> about(std::string_view subject, Result<Term> term) {
  return term ? std::move(term) : within(subject, term.error());
}

bool is_blank(std::string_view marker) { return marker.find_first_not_of(" \n") == marker.npos; }

class ShapeWriter {
 public:
  Result<std::string> print(const Shape& shape) {
    LS_ASSIGN(const Term root, write(shape));
    return rules_.print(root);
  }

 private:
  Result<Term> write(const Shape& shape) {
    LS_TRY(rules_.check_size());
    if (shape.source.empty()) return write_new(shape);
    // Parallel calls name each tool twice.
    const auto [entry, added] = written_.try_emplace({shape.kind, shape.source, shape.markers});
    if (added) {
      LS_ASSIGN(entry->second, write_new(shape));
    }
    return entry->second;
  }

  Result<Term> write_new(const Shape& shape) {
    LS_TRY(check_texts(shape));
    switch (shape.kind) {
      case Kind::kLiteral:
        return exactly(shape.source);
      case Kind::kText:
        return rules_.text_without(shape.markers);
      case Kind::kWhitespace:
        return rules_.repeat(CharSet{{'\t', '\n'}, {' ', ' '}}, {0, kMaxWhitespace});
      case Kind::kJson:
        return about("the JSON schema", write_schema(rules_, scalars_, shape.source));
      case Kind::kArguments:
      case Kind::kTaggedArguments:
      case Kind::kElementArguments:
        return about("a tool's parameters", write_parameters(shape));
      case Kind::kRegex:
        return about("the regular expression",
                     parse_pattern(shape.source).map([&](const Pattern& pattern) {
                       return write_pattern(rules_, pattern);
                     }));
      case Kind::kEbnf:
        return about("the EBNF grammar", write_ebnf(rules_, shape.source));
      case Kind::kSequence:
      case Kind::kOneOf:
      case Kind::kRepeat:
        break;
    }
    return write_parts(shape);
  }

  Status check_texts(const Shape& shape) {
    source_bytes_ += shape.source.size() + 1;
    if (source_bytes_ > kMaxSourceBytes) {
      return invalid("the schemas and texts of the grammar have over {} bytes", kMaxSourceBytes);
    }
    LS_TRY(decode_utf8(shape.source));
    for (const std::string& marker : shape.markers) LS_TRY(decode_utf8(marker));
    return {};
  }

  Result<Term> write_parameters(const Shape& shape) {
    if (shape.kind == Kind::kArguments)
      return write_arguments(rules_, scalars_, shape.source, nullptr);
    if (shape.kind == Kind::kElementArguments) {
      if (is_blank(shape.markers[0])) return invalid("a marker must begin each tag");
      return write_elements(rules_, scalars_, shape.source, shape.markers[0]);
    }
    const ArgumentTags tags{shape.markers[0], shape.markers[1], shape.markers[2], shape.markers[3]};
    if (is_blank(tags.after_value)) return invalid("a marker must end each value");
    return write_arguments(rules_, scalars_, shape.source, &tags);
  }

  Result<Term> write_parts(const Shape& shape) {
    if (shape.parts.size() > kMaxValues) return invalid("there are over {} choices", kMaxValues);
    std::vector<Term> terms;
    for (const Shape& part : shape.parts) {
      LS_ASSIGN(Term term, write(part));
      terms.push_back(std::move(term));
    }
    if (shape.kind == Kind::kOneOf) return rules_.one_of(std::move(terms));
    Term all;
    for (const Term& term : terms) all = std::move(all) + term;
    return shape.kind == Kind::kRepeat ? rules_.repeat(all, {shape.least, shape.most}) : all;
  }

  Rules rules_;
  Scalars scalars_{rules_};
  std::map<std::tuple<Kind, std::string_view, std::vector<std::string>>, Term> written_;
  size_t source_bytes_ = 0;
};

}  // namespace

Shape literal(std::string text) { return {Kind::kLiteral, std::move(text)}; }

Shape text_without(std::vector<std::string> markers) {
  std::erase(markers, "");
  return {.kind = Kind::kText, .markers = std::move(markers)};
}

Shape text_until(std::string marker) {
  Shape text = text_without({marker});
  return sequence({std::move(text), literal(std::move(marker))});
}

Shape whitespace() { return {Kind::kWhitespace}; }

Shape json(std::string schema) { return {Kind::kJson, std::move(schema)}; }

Shape json_object() { return json(R"({"type":"object"})"); }

Shape arguments(std::string parameters) { return {Kind::kArguments, std::move(parameters)}; }

Shape tagged_arguments(std::string parameters, ArgumentTags tags) {
  return {Kind::kTaggedArguments,
          std::move(parameters),
          {std::move(tags.before_key), std::move(tags.before_value), std::move(tags.after_value),
           std::move(tags.before_json)}};
}

Shape element_arguments(std::string parameters, std::string prefix) {
  return {Kind::kElementArguments, std::move(parameters), {std::move(prefix)}};
}

Shape regex(std::string pattern) { return {Kind::kRegex, std::move(pattern)}; }

Shape choice(std::vector<std::string> texts) {
  std::vector<Shape> parts;
  // One past the limit is enough to be refused.
  texts.resize(std::min<size_t>(texts.size(), kMaxValues + 1));
  for (std::string& text : texts) parts.push_back(literal(std::move(text)));
  return one_of(std::move(parts));
}

Shape ebnf(std::string rules) { return {Kind::kEbnf, std::move(rules)}; }

Shape sequence(std::vector<Shape> parts) {
  return {.kind = Kind::kSequence, .parts = std::move(parts)};
}

Shape one_of(std::vector<Shape> parts) { return {.kind = Kind::kOneOf, .parts = std::move(parts)}; }

Shape repeat(Shape part, int least, std::optional<int> most) {
  Shape whole{.kind = Kind::kRepeat, .least = least, .most = most};
  whole.parts.push_back(std::move(part));
  return whole;
}

Shape maybe(Shape part) { return repeat(std::move(part), 0, 1); }

Result<std::string> make(const Shape& shape) { return ShapeWriter().print(shape); }

}  // namespace lockstep::grammar
