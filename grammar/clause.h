#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "grammar/scalars.h"

namespace lockstep::grammar {

using Json = nlohmann::ordered_json;

// Schemas that must all hold. They point into the document.
using Schemas = std::vector<const Json*>;

enum TypeBit : unsigned {
  kNull = 1,
  kBoolean = 2,
  kInteger = 4,
  kFraction = 8,
  kString = 16,
  kArray = 32,
  kObject = 64,
  kAnyType = 127,
};

// Objects whose plain keywords must all hold. Those keywords have values of the right types.
struct Clause {
  Schemas parts;

  // The keyword's value in each part that has it.
  Schemas all(const char* keyword) const;
  bool has(const char* keyword) const { return !all(keyword).empty(); }
  Count count(const char* least, const char* most) const;

  unsigned types() const;
  // What `enum` or `const` lists, less what the other keywords rule out. Unset with neither.
  Result<std::optional<Schemas>> values() const;
  // Fails if that would take a keyword that we can only write to, such as `pattern`.
  Result<bool> admits(const Json& value) const;

  Result<StringLimits> string_limits() const;
  NumberLimits number_limits() const;

  std::vector<std::string> required() const;
  Schemas property(const std::string& name) const;
  Schemas item(size_t index) const;
  size_t tuple_size() const;
};

bool is_type_name(const Json& name);
// The same for values that JSON Schema counts as equal, such as 1 and 1.0.
std::string identity_of(const Json& value);

}  // namespace lockstep::grammar
