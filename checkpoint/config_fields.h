#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace lockstep {

// Typed access to one object of a config file. An absent or null field reads as nothing. So does a
// wrong one, whose error the file keeps: read a group of fields, then check status() once.
class ConfigFields {
 public:
  static Result<ConfigFields> read(const std::filesystem::path& path);

  bool mentions(const char* key) const;  // even as null
  bool has(const char* key) const { return find(key) != nullptr; }
  bool is_text(const char* key) const;
  bool empty() const;
  std::vector<std::string> keys() const;

  std::optional<int> integer(const char* key, int least, int most) const;
  std::optional<double> number(const char* key, double least, double most) const;
  std::optional<bool> flag(const char* key) const;
  std::optional<std::string> text(const char* key) const;
  std::optional<std::vector<std::string>> texts(const char* key) const;
  // A list with one of `allowed` for each of `layers`. With `or_more`, it may go on past the last.
  std::optional<std::vector<std::string>> layer_kinds(
      const char* key, size_t layers, std::initializer_list<std::string_view> allowed,
      bool or_more = false) const;
  // A list with at least one for each of `layers`.
  std::optional<std::vector<int64_t>> layer_integers(const char* key, size_t layers) const;
  std::vector<int64_t> integers(const char* key) const;  // one, or a list
  ConfigFields object(const char* key) const;            // empty if there is none

  // Records that a field is wrong. `why` continues a sentence that begins with its name.
  void refuse(const char* key, std::string_view why) const;
  // Refuses a field that is there with another value.
  void require_text(const char* key, std::string_view implemented) const;
  void require_flag(const char* key, bool implemented) const;
  void require_integer(const char* key, int implemented) const;
  // The first error anywhere in the file.
  Status status() const;

 private:
  struct File;

  ConfigFields(std::shared_ptr<File> file, const nlohmann::json* object, std::string prefix);
  const nlohmann::json* find(const char* key) const;
  std::nullopt_t expected(const char* key, std::string_view what) const;

  std::shared_ptr<File> file_;
  const nlohmann::json* object_;  // inside file_, or null
  std::string prefix_;            // "rope_scaling."
};

}  // namespace lockstep
