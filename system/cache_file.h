#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/error.h"

namespace lockstep {

// $XDG_CACHE_HOME/lockstep, or ~/.cache/lockstep. Empty if the environment names neither.
std::filesystem::path cache_folder();

// Text that is only worth keeping, in a file of its own for each key. Any number of processes may
// read and write it at once, and a reader sees all of one write or nothing.
class CacheFile {
 public:
  // `kind` leads the file's name. An empty folder keeps nothing.
  CacheFile(const std::filesystem::path& folder, std::string_view kind, std::string key);

  const std::filesystem::path& path() const { return path_; }

  // Empty if the file is missing, damaged or another key's.
  std::string read() const;
  Status write(std::string_view text) const;

 private:
  std::string heading(std::string_view text) const;

  std::string key_;
  std::filesystem::path path_;
};

}  // namespace lockstep
