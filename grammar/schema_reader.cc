#include "grammar/schema_reader.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "grammar/limits.h"

namespace lockstep::grammar {
namespace {

// Sees the text first: building an object that keeps its order takes quadratic time.
Status check_extent(std::string_view text) {
  struct Open {
    char bracket;
    int members = 1;
  };
  std::vector<Open> open;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\';
    } else if (c == '{' || c == '[') {
      open.push_back({c});
      if (open.size() > kMaxDepth) return invalid("it nests over {} deep", kMaxDepth);
    } else if (open.empty()) {
      continue;
    } else if (c == '}' || c == ']') {
      open.pop_back();
    } else if (c == ',') {
      const bool object = open.back().bracket == '{';
      const int limit = object ? kMaxMembers : kMaxValues;
      if (++open.back().members > limit) {
        return invalid("{} in it has over {} members", object ? "an object" : "an array", limit);
      }
    }
  }
  return {};
}

bool is_schema(const Json& value) { return value.is_object() || value.is_boolean(); }
bool is_anything(const Json& value) { return value == true || value == Json::object(); }
bool is_number(const Json& value) { return value.is_number(); }
bool is_string(const Json& value) { return value.is_string(); }
bool is_array(const Json& value) { return value.is_array(); }
bool is_object(const Json& value) { return value.is_object(); }
bool is_bound(const Json& value) { return value.is_number() || value.is_boolean(); }
bool is_count(const Json& value) { return value.is_number() && value.get<double>() >= 0; }
bool is_least(const Json& value) { return is_count(value) && value.get<double>() <= kMaxCount; }
bool is_types(const Json& value) {
  return !value.is_object() && std::all_of(value.begin(), value.end(), is_type_name);
}
bool is_names(const Json& value) {
  return value.is_array() && std::all_of(value.begin(), value.end(), is_string);
}
bool is_step(const Json& value) {
  return is_count(value) && value != 0 && value.get<double>() == std::floor(value.get<double>());
}

struct Keyword {
  bool (*accepts)(const Json&);  // null: it is refused
  std::string_view wanted;
  bool plain = true;  // a Clause reads it
};

// The keywords that narrow what is valid. Any other is an annotation.
const std::map<std::string, Keyword>& keywords() {
  static_assert(kMaxCount == 100'000);
  constexpr Keyword kSchema{is_schema, "a schema"};
  constexpr Keyword kLeast{is_least, "a number from 0 to 100000"};
  constexpr Keyword kMost{is_count, "a number from 0"};
  constexpr Keyword kBranches{is_array, "an array", false};
  constexpr Keyword kRefused{};
  static const std::map<std::string, Keyword> table = {
      {"type", {is_types, "the name of a JSON type, or a list of them"}},
      {"enum", {is_array, "an array"}},
      {"const", {[](const Json&) { return true; }}},
      {"minimum", {is_number, "a number"}},
      {"maximum", {is_number, "a number"}},
      {"exclusiveMinimum", {is_bound, "a number"}},
      {"exclusiveMaximum", {is_bound, "a number"}},
      {"multipleOf", {is_step, "a positive whole number"}},
      {"minLength", kLeast},
      {"maxLength", kMost},
      {"pattern", {is_string, "a string"}},
      {"format", {is_string, "a string"}},
      {"items",
       {[](const Json& value) { return is_schema(value) || value.is_array(); }, "a schema"}},
      {"prefixItems", {is_array, "an array"}},
      {"additionalItems", kSchema},
      {"minItems", kLeast},
      {"maxItems", kMost},
      {"uniqueItems", {[](const Json& value) { return value.is_boolean(); }, "a boolean"}},
      {"properties", {is_object, "an object"}},
      {"required", {is_names, "an array of strings"}},
      {"additionalProperties", kSchema},
      {"patternProperties", {is_object, "an object"}},
      {"propertyNames", kSchema},
      {"minProperties", kLeast},
      {"maxProperties", kMost},
      {"discriminator", {[](const Json&) { return true; }}},
      {"$ref", {is_string, "a string", false}},
      {"allOf", kBranches},
      {"anyOf", kBranches},
      {"oneOf", kBranches},
      {"not", {is_anything, "{}, since no other 'not' is supported", false}},
      {"if", kRefused},
      {"contains", kRefused},
      {"dependencies", kRefused},
      {"dependentRequired", kRefused},
      {"dependentSchemas", kRefused},
      {"unevaluatedItems", kRefused},
      {"unevaluatedProperties", kRefused},
      {"$dynamicRef", kRefused},
      {"$recursiveRef", kRefused},
  };
  return table;
}

size_t size_of(const Json& value) {
  size_t size = value.is_string() ? 1 + value.get_ref<const std::string&>().size() / 16 : 1;
  if (!value.is_structured()) return size;
  for (const Json& member : value) size += size_of(member);
  return size;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = 0;
    const bool escaped =
        text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(&text[i + 1], &text[i + 2] + 1, byte, 16).ptr == &text[i + 2] + 1;
    decoded += escaped ? static_cast<char>(byte) : text[i];
    if (escaped) i += 2;
  }
  return decoded;
}

const Json* member(const Json& schema, const char* keyword) {
  const auto found = schema.find(keyword);
  return found == schema.end() || found->is_null() ? nullptr : &*found;
}

}  // namespace

Result<Json> parse_schema(std::string_view text) {
  LS_TRY(check_extent(text));
  Json schema = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (schema.is_discarded()) return invalid("it is not valid JSON");
  return schema;
}

Status SchemaReader::spend(size_t steps) {
  steps_ += steps;
  if (steps_ <= kMaxSchemaSteps) return {};
  return invalid("its 'anyOf', 'oneOf', 'allOf' and '$ref' combine in too many ways");
}

// Checks the schema's own keywords. Zero if none of them is plain.
Result<size_t> SchemaReader::weigh(const Json& schema) {
  if (const auto known = weights_.find(&schema); known != weights_.end()) return known->second;
  size_t weight = 0;
  for (const auto& entry : schema.items()) {
    const auto found = keywords().find(entry.key());
    const Json& value = entry.value();
    if (found == keywords().end() || (value.is_null() && entry.key() != "const")) continue;
    const auto& [name, keyword] = *found;
    if (!keyword.accepts) return invalid("'{}' is not supported", name);
    if (!keyword.accepts(value)) return invalid("'{}' must be {}", name, keyword.wanted);
    if (!keyword.plain) continue;
    const bool literal = name == "enum" || name == "const" || name == "required";
    if (name == "pattern") weight += value.get_ref<const std::string&>().size();
    // Each listed value is checked against the schema's other members.
    weight += literal ? size_of(value) * (1 + schema.size() / 8) : 1 + value.size();
  }
  return weights_[&schema] = weight == 0 ? 0 : weight + schema.size();
}

Result<const Json*> SchemaReader::resolve(const std::string& reference) {
  if (reference != "#" && !reference.starts_with("#/")) {
    return invalid("'$ref' must point into the same schema, as in \"#/$defs/name\"");
  }
  LS_TRY(spend(reference.size()));
  try {
    return &root_.at(Json::json_pointer(percent_decoded(reference.substr(1))));
  } catch (const Json::exception&) {
    return invalid("'$ref' points to {}, which does not exist", reference);
  }
}

Result<std::vector<Clause>> SchemaReader::both(const Clauses& left, const Clauses& right) {
  Clauses product;
  for (const Clause& one : left) {
    for (const Clause& other : right) {
      Schemas& parts = product.emplace_back(one).parts;
      for (const Json* part : other.parts) {
        if (std::ranges::count(parts, part) == 0) parts.push_back(part);
      }
      if (parts.size() > kMaxDepth) return invalid("'allOf' joins over {} schemas", kMaxDepth);
      size_t weight = 1;
      for (const Json* part : parts) weight += weights_.at(part);
      LS_TRY(spend(weight * (1 + parts.size() / 4)));
    }
  }
  return product;
}

// Whether some property that `written` requires can have no value that `other` admits.
Result<bool> SchemaReader::property_excludes(const Clause& written, const Clause& other,
                                             int depth) {
  for (const std::string& name : written.required()) {
    LS_TRY(spend(1 + name.size() / 16));
    LS_ASSIGN(const Clauses ours, clauses(written.property(name), depth));
    LS_ASSIGN(const Clauses theirs, clauses(other.property(name), depth));
    bool apart = true;
    for (const Clause& one : ours) {
      for (const Clause& another : theirs) {
        LS_ASSIGN(const Clauses joint, both({one}, {another}));
        LS_ASSIGN(const std::optional<Schemas> values, joint.front().values());
        apart &= joint.front().types() == 0 || (values && values->empty());
      }
    }
    if (apart) return true;
  }
  return false;
}

// True only if no value fits both.
Result<bool> SchemaReader::excludes(const Clause& written, const Clause& other, int depth) {
  LS_ASSIGN(const Clauses joint, both({written}, {other}));
  LS_ASSIGN(const std::optional<Schemas> values, joint.front().values());
  const unsigned types = joint.front().types();
  if (types == 0 || (values && values->empty())) return true;
  if (types != kObject) return false;
  proving_ = true;
  Result<bool> apart = property_excludes(written, other, depth);
  if (apart && !*apart) apart = property_excludes(other, written, depth);
  proving_ = false;
  return apart;
}

Result<std::vector<Clause>> SchemaReader::either(const Clauses& base, const Json& branches,
                                                 bool exclusive, int depth) {
  Clauses all;
  for (const Json& branch : branches) {
    LS_ASSIGN(const Clauses own, expand(branch, depth));
    LS_ASSIGN(const Clauses joined, both(base, own));
    for (size_t earlier = 0; exclusive && earlier < all.size(); ++earlier) {
      for (const Clause& clause : joined) {
        LS_ASSIGN(const bool apart, excludes(clause, all[earlier], depth));
        if (apart) continue;
        return invalid(
            "'oneOf' is supported only where its branches differ in type, in value, or in a "
            "required property; use 'anyOf'");
      }
    }
    all.insert(all.end(), joined.begin(), joined.end());
  }
  return all;
}

Result<std::vector<Clause>> SchemaReader::expand(const Json& schema, int depth) {
  if (depth > kMaxDepth) {
    return invalid("a '$ref' leads back to itself, or '$ref' and its like nest over {} deep",
                   kMaxDepth);
  }
  if (!is_schema(schema))
    return invalid("a schema must be an object or a boolean, not {}", schema.type_name());
  LS_TRY(spend(1 + schema.size()));
  if (schema.is_boolean()) return Clauses(schema == true ? 1 : 0);
  if (const auto known = expanded_.find(&schema); known != expanded_.end()) return known->second;
  LS_ASSIGN(const size_t weight, weigh(schema));
  if (member(schema, "not")) return Clauses();

  Schemas others;
  if (const Json* reference = member(schema, "$ref")) {
    LS_ASSIGN(const Json* target, resolve(reference->get<std::string>()));
    others.push_back(target);
  }
  if (const Json* list = member(schema, "allOf")) {
    for (const Json& each : *list) others.push_back(&each);
  }
  LS_ASSIGN(Clauses result, clauses(others, depth + 1));
  if (weight > 0) {
    LS_ASSIGN(result, both(result, {Clause{{&schema}}}));
  }
  if (const Json* branches = member(schema, "anyOf")) {
    LS_ASSIGN(result, either(result, *branches, false, depth + 1));
  }
  if (const Json* branches = member(schema, "oneOf")) {
    LS_ASSIGN(result, either(result, *branches, !proving_, depth + 1));
  }
  if (!proving_) expanded_[&schema] = result;
  return result;
}

Result<std::vector<Clause>> SchemaReader::clauses(const Schemas& schemas, int depth) {
  Clauses result(1);
  for (const Json* schema : schemas) {
    LS_ASSIGN(const Clauses own, expand(*schema, depth));
    LS_ASSIGN(result, both(result, own));
  }
  return result;
}

}  // namespace lockstep::grammar
