#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

#include "base/error.h"

namespace lockstep {

// An open regular file, read and written at explicit offsets, so threads may share it.
// Errors name the file.
class BinaryFile {
 public:
  // A missing file is ErrorCode::kNotFound.
  static Result<BinaryFile> open(const std::filesystem::path& path);
  // For reading and writing. What the file already holds is kept.
  static Result<BinaryFile> open_or_create(const std::filesystem::path& path);

  BinaryFile(BinaryFile&& other) noexcept;
  BinaryFile& operator=(BinaryFile&& other) noexcept;
  ~BinaryFile();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const;

  // Fills `out` or fails.
  Status read(int64_t offset, std::span<std::byte> out) const;
  Status write(int64_t offset, std::span<const std::byte> bytes) const;
  Status resize(int64_t size) const;
  // Returns once the contents would survive a power cut.
  Status sync() const;

 private:
  BinaryFile(int descriptor, std::filesystem::path path);
  static Result<BinaryFile> open_with(const std::filesystem::path& path, int flags);
  Failure system_failure(const char* action) const;

  int descriptor_;
  std::filesystem::path path_;
};

}  // namespace lockstep
