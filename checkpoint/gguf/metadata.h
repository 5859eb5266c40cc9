#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"

namespace lockstep {

// The keys and values of a GGUF model. Every error names the file and the key.
class GgufMetadata {
 public:
  // Integers of every width are int64_t. A list of flags is a list of integers, and a list of lists
  // is std::monostate.
  using Value = std::variant<std::monostate, bool, int64_t, double, std::string,
                             std::vector<int64_t>, std::vector<double>, std::vector<std::string>>;
  using Values = std::map<std::string, Value, std::less<>>;

  // `path` is a GGUF file, or any part of a split one. Its tensors may be absent, or of any type.
  static Result<GgufMetadata> read(const std::filesystem::path& path);

  GgufMetadata(std::filesystem::path path, Values values);

  const std::filesystem::path& path() const { return path_; }
  bool has(std::string_view key) const { return values_.contains(key); }

  // A key of another type is an error. So is an absent one (kNotFound), unless there is a fallback.
  Result<bool> flag(std::string_view key, std::optional<bool> fallback = {}) const;
  Result<int> integer(std::string_view key, int least, int most,
                      std::optional<int> fallback = {}) const;
  Result<double> number(std::string_view key, double least, double most,
                        std::optional<double> fallback = {}) const;
  Result<std::string> text(std::string_view key, std::optional<std::string> fallback = {}) const;

  // A single value reads as a list of one.
  Result<std::vector<int64_t>> integers(std::string_view key) const;
  Result<std::vector<double>> numbers(std::string_view key) const;
  Result<std::vector<std::string>> texts(std::string_view key) const;

  // Says that a value is wrong. `why` continues a sentence that begins with the key.
  Failure refuse(std::string_view key, std::string_view why) const;

 private:
  template <class T>
  Result<T> get(std::string_view key, std::string_view expected, std::optional<T> fallback) const;
  template <class T>
  Result<std::vector<T>> list(std::string_view key, std::string_view expected) const;

  std::filesystem::path path_;
  Values values_;
};

}  // namespace lockstep
