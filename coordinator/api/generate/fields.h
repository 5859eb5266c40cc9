#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/sampling.h"

namespace lockstep {

// Reads a JSON object's fields into typed variables. A field that is absent or null leaves its
// variable as it is.
class Fields {
 public:
  using Json = nlohmann::ordered_json;

  // `path` leads field names in errors: "" or "messages[2].".
  explicit Fields(const Json& object, std::string path = {})
      : object_(object), path_(std::move(path)) {}

  const Json* find(const char* name) const {
    const auto found = object_.find(name);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }

  template <class T>
  Status read(const char* name, T& target) const {
    const Json* value = find(name);
    if (!value) return {};
    if (const char* expected = convert(*value, target)) return mismatch(name, expected);
    return {};
  }

  Failure mismatch(const char* name, std::string_view expected) const {
    const Json* value = find(name);
    if (!value) return invalid("{}{} is required", path_, name);
    return invalid("{}{} must be {}; got {}", path_, name, expected, describe(*value));
  }

  // Each returns null, or what it expected to find.
  static const char* convert(const Json& value, bool& target) {
    if (!value.is_boolean()) return "true or false";
    target = value.get<bool>();
    return nullptr;
  }

  static const char* convert(const Json& value, double& target) {
    if (!value.is_number()) return "a number";
    target = value.get<double>();
    return nullptr;
  }

  // A negative number wraps around. Clients that have only doubles send 16 as 16.0.
  static const char* convert(const Json& value, uint64_t& target) {
    if (value.is_number_integer()) {
      target = value.get<uint64_t>();
      return nullptr;
    }
    const double real = value.is_number() ? value.get<double>() : 0.5;
    if (real != std::trunc(real) || std::abs(real) >= 0x1p63) return "a 64-bit integer";
    target = static_cast<uint64_t>(static_cast<int64_t>(real));
    return nullptr;
  }

  static const char* convert(const Json& value, int64_t& target) {
    uint64_t bits = 0;
    if (convert(value, bits) || (value.is_number_unsigned() && bits >> 63)) {
      return "a signed 64-bit integer";
    }
    target = static_cast<int64_t>(bits);
    return nullptr;
  }

  static const char* convert(const Json& value, std::string& target) {
    if (!value.is_string()) return "a string";
    target = value.get_ref<const std::string&>();
    return nullptr;
  }

  static const char* convert(const Json& value, std::vector<std::string>& target) {
    constexpr const char* kExpected = "a string or an array of strings";
    if (!value.is_array()) return convert(value, target.emplace_back()) ? kExpected : nullptr;
    for (const Json& item : value) {
      if (convert(item, target.emplace_back())) return kExpected;
    }
    return nullptr;
  }

  static const char* convert(const Json& value, std::vector<TokenId>& target) {
    constexpr const char* kExpected = "an array of token ids";
    if (!value.is_array()) return kExpected;
    target.reserve(value.size());
    for (const Json& item : value) {
      int64_t id = 0;
      if (convert(item, id) || !std::in_range<TokenId>(id)) return kExpected;
      target.push_back(static_cast<TokenId>(id));
    }
    return nullptr;
  }

  template <class T>
  static const char* convert(const Json& value, std::optional<T>& target) {
    return convert(value, target.emplace());
  }

 private:
  static std::string describe(const Json& value) {
    if (value.is_string()) return "a string";
    if (value.is_array()) return "an array of something else";
    return value.is_object() ? "an object" : value.dump();
  }

  const Json& object_;
  std::string path_;
};

}  // namespace lockstep
