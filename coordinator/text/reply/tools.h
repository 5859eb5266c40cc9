#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace lockstep::reply {

// A set of JSON's types: what a parameter's schema allows. Some syntaxes write strings without
// quotes, and only this tells the string "1" from the number.
using Types = unsigned;
inline constexpr Types kStringType = 1;
inline constexpr Types kNullType = 2;
inline constexpr Types kBooleanType = 4;
inline constexpr Types kNumberType = 8;
inline constexpr Types kArrayType = 16;
inline constexpr Types kObjectType = 32;
inline constexpr Types kAnyType = 63;

// A schema within a tool's, for syntaxes that leave nested strings unquoted too. It names others by
// their places in Tool::subschemas.
struct Subschema {
  static constexpr int kAbsent = -1;

  Types types = kAnyType;
  std::map<std::string, int, std::less<>> properties;
  int other_properties = kAbsent;
  std::vector<int> first_items;
  int other_items = kAbsent;
  std::vector<int> branches;  // of anyOf, oneOf, allOf and $ref
};

struct Tool {
  std::string name;
  std::string schema;  // of its arguments, as JSON text
  std::map<std::string, Types, std::less<>> parameters;
  Types others = kAnyType;            // of a parameter that is not listed
  std::vector<Subschema> subschemas;  // the whole schema comes first, if there is one
};

// The functions that a request offers.
class Tools {
 public:
  static constexpr size_t kMaxNameBytes = 256;

  // `tools` is OpenAI's array of {"type": "function", "function": {"name", "parameters"}}, already
  // bounded in depth. A name that no syntax could spell is an error.
  static Result<Tools> read(const nlohmann::ordered_json& tools);

  const std::vector<Tool>& all() const { return tools_; }
  const Tool* find(std::string_view name) const;

 private:
  std::vector<Tool> tools_;
  std::map<std::string, size_t, std::less<>> places_;
};

// Whether a tool's name may hold this byte: a letter, a digit, one of "_-.:/", or beyond ASCII.
bool is_name_byte(char byte);

}  // namespace lockstep::reply
