#include "checkpoint/config_fields.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "system/text_file.h"

namespace lockstep {

using nlohmann::json;

namespace {

// Some tools write 4096 as 4096.0.
bool is_whole(const json& value) {
  const double real = value.is_number() ? value.get<double>() : NAN;
  return std::abs(real) <= 0x1p53 && real == std::floor(real);
}

}  // namespace

struct ConfigFields::File {
  std::string path;
  json root;
  Status status;
};

Result<ConfigFields> ConfigFields::read(const std::filesystem::path& path) {
  auto file = std::make_shared<File>();
  file->path = path.string();
  LS_ASSIGN(file->root, read_json_file(path));
  if (!file->root.is_object()) return invalid("{} is not a JSON object", file->path);
  return ConfigFields(file, &file->root, "");
}

ConfigFields::ConfigFields(std::shared_ptr<File> file, const json* object, std::string prefix)
    : file_(std::move(file)), object_(object), prefix_(std::move(prefix)) {}

bool ConfigFields::mentions(const char* key) const { return object_ && object_->contains(key); }

bool ConfigFields::is_text(const char* key) const { return has(key) && find(key)->is_string(); }

bool ConfigFields::empty() const { return !object_ || object_->empty(); }

std::vector<std::string> ConfigFields::keys() const {
  std::vector<std::string> keys;
  if (!object_) return keys;
  for (const auto& [key, value] : object_->get_ref<const json::object_t&>()) keys.push_back(key);
  return keys;
}

std::optional<int> ConfigFields::integer(const char* key, int least, int most) const {
  const json* value = find(key);
  if (!value) return std::nullopt;
  if (is_whole(*value)) {
    const auto whole = value->get<int64_t>();
    if (whole >= least && whole <= most) return static_cast<int>(whole);
  }
  return expected(key, fmt::format("an integer from {} to {}", least, most));
}

std::optional<double> ConfigFields::number(const char* key, double least, double most) const {
  const json* value = find(key);
  if (!value) return std::nullopt;
  const double real = value->is_number() ? value->get<double>() : NAN;
  if (real >= least && real <= most) return real;
  return expected(key, fmt::format("a number from {} to {}", least, most));
}

std::optional<bool> ConfigFields::flag(const char* key) const {
  const json* value = find(key);
  if (!value) return std::nullopt;
  if (!value->is_boolean()) return expected(key, "true or false");
  return value->get<bool>();
}

std::optional<std::string> ConfigFields::text(const char* key) const {
  const json* value = find(key);
  if (!value) return std::nullopt;
  if (!value->is_string()) return expected(key, "a string");
  return value->get<std::string>();
}

std::optional<std::vector<std::string>> ConfigFields::texts(const char* key) const {
  const json* value = find(key);
  if (!value) return std::nullopt;
  if (!value->is_array() || !std::ranges::all_of(*value, &json::is_string)) {
    return expected(key, "a list of strings");
  }
  return value->get<std::vector<std::string>>();
}

std::optional<std::vector<std::string>> ConfigFields::layer_kinds(
    const char* key, size_t layers, std::initializer_list<std::string_view> allowed,
    bool or_more) const {
  auto kinds = texts(key);
  if (!kinds) return std::nullopt;
  if (or_more && kinds->size() > layers) kinds->resize(layers);
  if (kinds->size() != layers) {
    refuse(key, fmt::format("has {} entries, but there are {} layers", kinds->size(), layers));
    return std::nullopt;
  }
  for (const std::string& kind : *kinds) {
    if (std::ranges::count(allowed, kind) > 0) continue;
    refuse(key, fmt::format("has '{}', which is not implemented", kind));
    return std::nullopt;
  }
  return kinds;
}

std::optional<std::vector<int64_t>> ConfigFields::layer_integers(const char* key,
                                                                 size_t layers) const {
  if (!has(key)) return std::nullopt;
  std::vector<int64_t> values = integers(key);
  if (values.size() >= layers) return values;
  refuse(key, fmt::format("has {} entries, but there are {} layers", values.size(), layers));
  return std::nullopt;
}

std::vector<int64_t> ConfigFields::integers(const char* key) const {
  const json* value = find(key);
  if (!value) return {};
  if (is_whole(*value)) return {value->get<int64_t>()};
  if (value->is_array() && std::ranges::all_of(*value, is_whole)) {
    return value->get<std::vector<int64_t>>();
  }
  expected(key, "an integer or a list of integers");
  return {};
}

ConfigFields ConfigFields::object(const char* key) const {
  const json* value = find(key);
  if (value && !value->is_object()) {
    expected(key, "an object");
    value = nullptr;
  }
  return ConfigFields(file_, value, prefix_ + key + ".");
}

void ConfigFields::refuse(const char* key, std::string_view why) const {
  if (file_->status) file_->status = invalid("{}: {}{} {}", file_->path, prefix_, key, why);
}

void ConfigFields::require_text(const char* key, std::string_view implemented) const {
  if (const auto value = text(key); value && value != implemented) {
    refuse(key, fmt::format("is '{}'; only {} is implemented", *value, implemented));
  }
}

void ConfigFields::require_flag(const char* key, bool implemented) const {
  if (flag(key) == !implemented) {
    refuse(key, fmt::format("is {}; only {} is implemented", !implemented, implemented));
  }
}

void ConfigFields::require_integer(const char* key, int implemented) const {
  if (const auto value = integer(key, 0, 1 << 30); value && value != implemented) {
    refuse(key, fmt::format("is {}; only {} is implemented", *value, implemented));
  }
}

Status ConfigFields::status() const { return file_->status; }

const json* ConfigFields::find(const char* key) const {
  if (!mentions(key)) return nullptr;
  const json& value = object_->at(key);
  return value.is_null() ? nullptr : &value;
}

std::nullopt_t ConfigFields::expected(const char* key, std::string_view what) const {
  const json& value = *find(key);
  const std::string found = value.is_primitive() ? value.dump(-1, ' ', true).substr(0, 80)
                                                 : fmt::format("this {}", value.type_name());
  refuse(key, fmt::format("must be {}, not {}", what, found));
  return std::nullopt;
}

}  // namespace lockstep
