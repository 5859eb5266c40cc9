#include "checkpoint/gguf/metadata.h"

#include "checkpoint/gguf/file_names.h"
#include "checkpoint/gguf/header.h"

namespace lockstep {
namespace {

// In the order of GgufMetadata::Value.
constexpr const char* kKinds[] = {"a list of lists",   "true or false",    "an integer",
                                  "a real number",     "a string",         "a list of integers",
                                  "a list of numbers", "a list of strings"};
static_assert(std::size(kKinds) == std::variant_size_v<GgufMetadata::Value>);

}  // namespace

Result<GgufMetadata> GgufMetadata::read(const std::filesystem::path& path) {
  LS_ASSIGN(const BinaryFile file, BinaryFile::open(gguf_parts(path.string())[0]));
  LS_ASSIGN(GgufHeader header, read_gguf_header(file));
  return std::move(header.metadata);
}

GgufMetadata::GgufMetadata(std::filesystem::path path, Values values)
    : path_(std::move(path)), values_(std::move(values)) {}

template <class T>
Result<T> GgufMetadata::get(std::string_view key, std::string_view expected,
                            std::optional<T> fallback) const {
  const auto found = values_.find(key);
  if (found == values_.end()) {
    if (fallback) return std::move(*fallback);
    return not_found("{}: {} is missing", path_.string(), key);
  }
  if (const T* value = std::get_if<T>(&found->second)) return *value;
  return refuse(key, fmt::format("must be {}, not {}", expected, kKinds[found->second.index()]));
}

template <class T>
Result<std::vector<T>> GgufMetadata::list(std::string_view key, std::string_view expected) const {
  if (const Result<T> single = get<T>(key, expected, {})) return std::vector<T>{*single};
  return get<std::vector<T>>(key, expected, {});
}

Result<bool> GgufMetadata::flag(std::string_view key, std::optional<bool> fallback) const {
  return get(key, "true or false", fallback);
}

Result<int> GgufMetadata::integer(std::string_view key, int least, int most,
                                  std::optional<int> fallback) const {
  if (fallback && !has(key)) return *fallback;
  LS_ASSIGN(const int64_t value, get<int64_t>(key, "an integer", {}));
  if (value >= least && value <= most) return static_cast<int>(value);
  return refuse(key, fmt::format("must be from {} to {}, not {}", least, most, value));
}

Result<double> GgufMetadata::number(std::string_view key, double least, double most,
                                    std::optional<double> fallback) const {
  if (fallback && !has(key)) return *fallback;
  const Result<int64_t> whole = get<int64_t>(key, "a number", {});
  LS_ASSIGN(const double value,
            whole ? Result<double>(static_cast<double>(*whole)) : get<double>(key, "a number", {}));
  if (value >= least && value <= most) return value;
  return refuse(key, fmt::format("must be from {} to {}, not {}", least, most, value));
}

Result<std::string> GgufMetadata::text(std::string_view key,
                                       std::optional<std::string> fallback) const {
  return get(key, "a string", std::move(fallback));
}

Result<std::vector<int64_t>> GgufMetadata::integers(std::string_view key) const {
  return list<int64_t>(key, "a list of integers");
}

Result<std::vector<double>> GgufMetadata::numbers(std::string_view key) const {
  return list<double>(key, "a list of numbers");
}

Result<std::vector<std::string>> GgufMetadata::texts(std::string_view key) const {
  return list<std::string>(key, "a list of strings");
}

Failure GgufMetadata::refuse(std::string_view key, std::string_view why) const {
  return invalid("{}: {} {}", path_.string(), key, why);
}

}  // namespace lockstep
