#include "grammar/clause.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "grammar/limits.h"

namespace lockstep::grammar {
namespace {

const Json* find(const Json& object, const std::string& key) {
  const auto found = object.find(key);
  return found == object.end() || (found->is_null() && key != "const") ? nullptr : &*found;
}

unsigned type_named(const Json& name) {
  static const std::map<std::string, unsigned> kTypes = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger},
      {"string", kString}, {"array", kArray},     {"number", kInteger | kFraction},
      {"object", kObject}};
  const auto found = name.is_string() ? kTypes.find(name.get<std::string>()) : kTypes.end();
  return found == kTypes.end() ? 0 : found->second;
}

unsigned type_of(const Json& value) {
  if (!value.is_number()) return type_named(value.type_name());
  return value.get<double>() == std::floor(value.get<double>()) ? kInteger : kFraction;
}

// Drafts before 2020-12 list a tuple in `items`, and what follows it in `additionalItems`.
const Json* tuple_of(const Json& part) {
  const Json* items = find(part, "items");
  return items && items->is_array() ? items : find(part, "prefixItems");
}

// Draft 4 and OpenAPI make a bound exclusive with a boolean beside it.
std::optional<Bound> tightest(const Schemas& parts, const char* inclusive, const char* exclusive,
                              double inwards) {
  std::optional<Bound> result;
  const auto meet = [&](const Json* number, bool excluded) {
    if (!number || !number->is_number()) return;
    const double value = number->get<double>();
    if (!result || value * inwards > result->value * inwards) result = Bound{value};
    if (value == result->value) result->exclusive |= excluded;
  };
  for (const Json* part : parts) {
    const Json* flag = find(*part, exclusive);
    meet(find(*part, inclusive), flag && *flag == true);
    meet(flag, true);
  }
  return result;
}

bool within_limits(double value, const NumberLimits& limits) {
  const auto& [lower, upper, multiple_of, integer] = limits;
  if (lower && (value < lower->value || (value == lower->value && lower->exclusive))) return false;
  if (upper && (value > upper->value || (value == upper->value && upper->exclusive))) return false;
  return !multiple_of || std::fmod(value, *multiple_of) == 0;
}

// Whether the value meets everything but `enum` and `const`.
Result<bool> fits(const Clause& clause, const Json& value) {
  if (!(clause.types() & type_of(value))) return false;
  if (value.is_number()) return within_limits(value.get<double>(), clause.number_limits());
  if (value.is_string()) {
    if (clause.has("pattern"))
      return invalid("'pattern' is not supported on listed values or names");
    const auto size = std::ssize(*decode_utf8(value.get<std::string>()));
    const Count length = clause.count("minLength", "maxLength");
    return size >= length.least && size <= length.most.value_or(size);
  }
  if (!value.is_structured()) return true;
  for (const char* keyword : {"items", "prefixItems", "minItems", "maxItems", "uniqueItems",
                              "properties", "required", "additionalProperties", "patternProperties",
                              "propertyNames", "minProperties", "maxProperties"}) {
    if (clause.has(keyword))
      return invalid("'{}' is not supported beside 'enum' or 'const'", keyword);
  }
  return true;
}

}  // namespace

bool is_type_name(const Json& name) { return type_named(name) != 0; }

std::string identity_of(const Json& value) {
  if (value.is_number()) return fmt::format("{}", value.get<double>() + 0.0);
  if (!value.is_structured()) return value.dump();
  std::vector<std::string> members;
  for (const auto& member : value.items()) {
    members.push_back(Json(member.key()).dump() + identity_of(member.value()));
  }
  std::ranges::sort(members);
  std::string text = value.type_name();
  for (const std::string& member : members) text += member + ",";
  return text + ")";
}

Schemas Clause::all(const char* keyword) const {
  Schemas found;
  for (const Json* part : parts) {
    if (const Json* value = find(*part, keyword)) found.push_back(value);
  }
  return found;
}

// A larger upper limit is lowered, which no output will notice.
Count Clause::count(const char* least, const char* most) const {
  const auto read = [](const Json* n) {
    return static_cast<int>(std::min<double>(n->get<double>(), kMaxCount));
  };
  Count result;
  for (const Json* n : all(least)) result.least = std::max(result.least, read(n));
  for (const Json* n : all(most)) result.most = std::min(result.most.value_or(kMaxCount), read(n));
  return result;
}

unsigned Clause::types() const {
  unsigned common = kAnyType;
  for (const Json* type : all("type")) {
    unsigned named = 0;
    for (const Json& name : *type) named |= type_named(name);  // a string is its own one element
    common &= named;
  }
  return common;
}

Result<std::optional<Schemas>> Clause::values() const {
  std::vector<Schemas> lists;
  for (const Json* value : all("const")) lists.push_back({value});
  for (const Json* values : all("enum")) {
    Schemas& list = lists.emplace_back();
    for (const Json& value : *values) list.push_back(&value);
  }
  if (lists.empty()) return std::nullopt;
  Schemas common = lists.front();
  for (size_t i = 1; i < lists.size(); ++i) {
    std::set<std::string> listed;
    for (const Json* value : lists[i]) listed.insert(identity_of(*value));
    std::erase_if(common, [&](const Json* value) { return !listed.contains(identity_of(*value)); });
  }
  Schemas fitting;
  for (const Json* value : common) {
    LS_ASSIGN(const bool valid, fits(*this, *value));
    if (valid) fitting.push_back(value);
  }
  return fitting;
}

Result<bool> Clause::admits(const Json& value) const {
  LS_ASSIGN(const std::optional<Schemas> listed, values());
  if (!listed) return fits(*this, value);
  return std::ranges::any_of(*listed, [&](const Json* each) { return *each == value; });
}

Result<StringLimits> Clause::string_limits() const {
  StringLimits limits{.length = count("minLength", "maxLength")};
  for (const Json* pattern : all("pattern")) {
    if (limits.pattern && *pattern != *limits.pattern) {
      return invalid("more than one 'pattern' for a string is not supported");
    }
    limits.pattern = pattern->get<std::string>();
  }
  for (const Json* format : all("format")) limits.format = format->get<std::string>();
  return limits;
}

NumberLimits Clause::number_limits() const {
  NumberLimits limits{.lower = tightest(parts, "minimum", "exclusiveMinimum", 1),
                      .upper = tightest(parts, "maximum", "exclusiveMaximum", -1),
                      .integer = !(types() & kFraction)};
  // The product of whole numbers is a multiple of each.
  for (const Json* step : all("multipleOf")) {
    const double value = step->get<double>();
    if (limits.multiple_of != value) limits.multiple_of = limits.multiple_of.value_or(1) * value;
  }
  return limits;
}

std::vector<std::string> Clause::required() const {
  std::vector<std::string> names;
  // OpenAPI's tag of a union, which pydantic leaves out of `required` when it has a default.
  for (const Json* discriminator : all("discriminator")) {
    const Json* name = find(*discriminator, "propertyName");
    if (name && name->is_string()) names.push_back(name->get<std::string>());
  }
  for (const Json* list : all("required")) {
    for (const Json& name : *list) names.push_back(name.get<std::string>());
  }
  return names;
}

Schemas Clause::property(const std::string& name) const {
  Schemas schemas;
  for (const Json* part : parts) {
    const Json* properties = find(*part, "properties");
    const Json* schema = properties ? find(*properties, name) : nullptr;
    const Json* patterns = find(*part, "patternProperties");
    if (!schema && (!patterns || patterns->empty())) schema = find(*part, "additionalProperties");
    if (schema) schemas.push_back(schema);
  }
  return schemas;
}

Schemas Clause::item(size_t index) const {
  Schemas schemas;
  for (const Json* part : parts) {
    const Json* tuple = tuple_of(*part);
    const Json* schema = find(*part, "items");
    if (schema && schema->is_array()) schema = find(*part, "additionalItems");
    if (tuple && index < tuple->size()) schema = &(*tuple)[index];
    if (schema) schemas.push_back(schema);
  }
  return schemas;
}

size_t Clause::tuple_size() const {
  size_t size = 0;
  for (const Json* part : parts) {
    if (const Json* tuple = tuple_of(*part)) size = std::max(size, tuple->size());
  }
  return size;
}

}  // namespace lockstep::grammar
