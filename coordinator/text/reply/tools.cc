#include "coordinator/text/reply/tools.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace lockstep::reply {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kMaxSchemaDepth = 64;

const Json& member(const Json& object, std::string_view key) {
  static const Json none;
  const auto found = object.find(key);
  return found == object.end() ? none : *found;
}

Types type_named(const Json& name) {
  if (name == "string") return kStringType;
  if (name == "null") return kNullType;
  if (name == "boolean") return kBooleanType;
  if (name == "number" || name == "integer") return kNumberType;
  if (name == "array") return kArrayType;
  return name == "object" ? kObjectType : kAnyType;
}

Types type_of(const Json& value) { return type_named(value.type_name()); }

template <class Read>
Types union_of(const Json& list, const Read& read) {
  if (!list.is_array()) return kAnyType;
  Types types = 0;
  for (const Json& item : list) types |= read(item);
  return types;
}

// Reads the types that the parts of one schema allow. What it cannot follow allows all.
class TypeReader {
 public:
  explicit TypeReader(const Json& root) : root_(root) {}

  const Json& target_of(const Json& schema) const {
    const Json& reference = member(schema, "$ref");
    const auto* path = reference.get_ptr<const std::string*>();
    if (!path || !path->starts_with('#')) return reference;
    try {
      return root_.at(Json::json_pointer(path->substr(1)));
    } catch (const Json::exception&) {
      return reference;
    }
  }

  Types read(const Json& schema, int depth = 0) {
    if (!schema.is_object() || depth == kMaxSchemaDepth) return kAnyType;
    // Each part is read once, however many references lead to it.
    if (const auto [known, fresh] = known_.emplace(&schema, kAnyType); !fresh) return known->second;
    const auto read_part = [&](const Json& part) { return read(part, depth + 1); };
    const Json& type = member(schema, "type");
    Types types = type.is_array() ? union_of(type, type_named) : type_named(type);
    types &= union_of(member(schema, "enum"), type_of);
    if (schema.contains("const")) types &= type_of(member(schema, "const"));
    types &= union_of(member(schema, "anyOf"), read_part);
    types &= union_of(member(schema, "oneOf"), read_part);
    for (const Json& part : member(schema, "allOf")) types &= read_part(part);
    types &= read_part(target_of(schema));
    if (member(schema, "nullable") == true) types |= kNullType;
    return known_[&schema] = types;
  }

 private:
  const Json& root_;
  std::map<const Json*, Types> known_;
};

std::vector<Subschema> read_subschemas(const Json& root, TypeReader& reader) {
  std::vector<const Json*> found = {&root};
  std::map<const Json*, int> places = {{&root, 0}};
  const auto place_of = [&](const Json& schema) {
    if (!schema.is_object()) return Subschema::kAbsent;
    const auto [entry, fresh] = places.emplace(&schema, static_cast<int>(found.size()));
    if (fresh) found.push_back(&schema);
    return entry->second;
  };
  std::vector<Subschema> all;
  while (all.size() < found.size()) {
    const Json& schema = *found[all.size()];
    Subschema& part = all.emplace_back();
    part.types = reader.read(schema);
    if (const Json& properties = member(schema, "properties"); properties.is_object()) {
      for (const auto& [key, value] : properties.get_ref<const Json::object_t&>()) {
        part.properties[key] = place_of(value);
      }
    }
    part.other_properties = place_of(member(schema, "additionalProperties"));
    for (const Json& item : member(schema, "prefixItems")) {
      part.first_items.push_back(place_of(item));
    }
    part.other_items = place_of(member(schema, "items"));
    part.branches = {place_of(reader.target_of(schema))};
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& branch : member(schema, keyword)) part.branches.push_back(place_of(branch));
    }
    std::erase(part.branches, Subschema::kAbsent);
  }
  return all;
}

Result<Tool> read_tool(const Json& function) {
  const auto* name = member(function, "name").get_ptr<const std::string*>();
  if (!name || name->empty() || name->size() > Tools::kMaxNameBytes ||
      !std::ranges::all_of(*name, is_name_byte)) {
    return invalid("name must be 1 to {} bytes of letters, digits and _-.:/", Tools::kMaxNameBytes);
  }
  Tool tool{.name = *name};
  const Json& schema = member(function, "parameters");
  if (schema.is_null()) return tool;
  if (!schema.is_object()) return invalid("parameters must be an object");
  tool.schema = schema.dump(-1, ' ', false, Json::error_handler_t::replace);
  TypeReader reader(schema);
  const Json& object = schema.contains("properties") ? schema : reader.target_of(schema);
  const Json& properties = member(object, "properties");
  for (auto entry = properties.begin(); properties.is_object() && entry != properties.end();
       ++entry) {
    tool.parameters[entry.key()] = reader.read(entry.value());
  }
  tool.others = reader.read(member(object, "additionalProperties"));
  tool.subschemas = read_subschemas(schema, reader);
  return tool;
}

}  // namespace

Result<Tools> Tools::read(const Json& tools) {
  if (!tools.is_array()) return invalid("tools must be an array");
  Tools result;
  for (const Json& entry : tools) {
    const size_t place = result.tools_.size();
    auto tool = read_tool(member(entry, "function"));
    if (!tool) return invalid("tools[{}].function.{}", place, tool.error().message);
    if (const auto [first, fresh] = result.places_.emplace(tool->name, place); !fresh) {
      return invalid("tools[{}] has the same name as tools[{}]", place, first->second);
    }
    result.tools_.push_back(std::move(*tool));
  }
  return result;
}

const Tool* Tools::find(std::string_view name) const {
  const auto place = places_.find(name);
  return place == places_.end() ? nullptr : &tools_[place->second];
}

bool is_name_byte(char byte) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
         (byte >= '0' && byte <= '9') || static_cast<unsigned char>(byte) >= 0x80 ||
         std::string_view("_-.:/").find(byte) != std::string_view::npos;
}

}  // namespace lockstep::reply
