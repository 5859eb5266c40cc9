#include "system/cache_file.h"

#include <xxhash.h>

#include <cstdlib>
#include <random>
#include <span>

#include "system/binary_file.h"
#include "system/text_file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::string digest(std::string_view text) {
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

Status write_new(const fs::path& path, std::string_view text) {
  LS_ASSIGN(const BinaryFile file, BinaryFile::open_or_create(path));
  return file.write(0, std::as_bytes(std::span(text)));
}

}  // namespace

fs::path cache_folder() {
  // The XDG specification says to ignore a relative path.
  const auto absolute = [](const char* name) {
    const char* const value = std::getenv(name);
    return value && *value == '/' ? value : nullptr;
  };
  if (const char* const caches = absolute("XDG_CACHE_HOME")) return fs::path(caches) / "lockstep";
  if (const char* const home = absolute("HOME")) return fs::path(home) / ".cache" / "lockstep";
  return {};
}

CacheFile::CacheFile(const fs::path& folder, std::string_view kind, std::string key)
    : key_(std::move(key)) {
  if (!folder.empty()) path_ = folder / fmt::format("{}-{}.txt", kind, digest(key_));
}

std::string CacheFile::heading(std::string_view text) const {
  return fmt::format("{}\n{}\n", key_, digest(text));
}

std::string CacheFile::read() const {
  const std::string whole = read_text_file(path_).value_or("");
  const size_t start = heading("").size();
  if (whole.size() < start) return "";
  std::string text = whole.substr(start);
  if (!whole.starts_with(heading(text))) text.clear();
  return text;
}

// There is no sync: what a power cut leaves fails its checksum.
Status CacheFile::write(std::string_view text) const {
  if (path_.empty()) return not_found("neither XDG_CACHE_HOME nor HOME names a folder");
  std::error_code error;
  fs::create_directories(path_.parent_path(), error);
  // Process ids repeat across the containers that may share the folder.
  std::random_device random;
  const fs::path draft = fmt::format("{}.{:08x}{:08x}", path_.string(), random(), random());
  Status status = write_new(draft, heading(text).append(text));
  if (status) {
    fs::rename(draft, path_, error);
    if (error) status = internal_error("cannot replace {}: {}", path_.string(), error.message());
  }
  if (!status) fs::remove(draft, error);
  return status;
}

}  // namespace lockstep
