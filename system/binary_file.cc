#include "system/binary_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

namespace lockstep {

Result<BinaryFile> BinaryFile::open(const std::filesystem::path& path) {
  return open_with(path, O_RDONLY);
}

Result<BinaryFile> BinaryFile::open_or_create(const std::filesystem::path& path) {
  return open_with(path, O_RDWR | O_CREAT);
}

Result<BinaryFile> BinaryFile::open_with(const std::filesystem::path& path, int flags) {
  // Without O_NONBLOCK, opening a pipe by mistake would wait for ever.
  const int descriptor = ::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666);
  if (descriptor < 0) {
    if (errno == ENOENT) return not_found("{} does not exist", path.string());
    return invalid("cannot open {}: {}", path.string(), std::strerror(errno));
  }
  BinaryFile file(descriptor, path);
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    return invalid("{} is not a regular file", path.string());
  }
  return file;
}

BinaryFile::BinaryFile(int descriptor, std::filesystem::path path)
    : descriptor_(descriptor), path_(std::move(path)) {}

BinaryFile::BinaryFile(BinaryFile&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

BinaryFile& BinaryFile::operator=(BinaryFile&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(path_, other.path_);
  return *this;
}

BinaryFile::~BinaryFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

int64_t BinaryFile::size() const { return lseek(descriptor_, 0, SEEK_END); }

Status BinaryFile::read(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return system_failure("read");
    if (count == 0) return invalid("{} is truncated: it has no byte {}", path_.string(), offset);
    out = out.subspan(count);
    offset += count;
  }
  return {};
}

Status BinaryFile::write(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return system_failure("write");
    bytes = bytes.subspan(count);
    offset += count;
  }
  return {};
}

Status BinaryFile::resize(int64_t size) const {
  if (ftruncate(descriptor_, size) != 0) return system_failure("resize");
  return {};
}

Status BinaryFile::sync() const {
  if (fsync(descriptor_) != 0) return system_failure("write");
  return {};
}

Failure BinaryFile::system_failure(const char* action) const {
  const char* reason = std::strerror(errno);
  return internal_error("cannot {} {}: {}", action, path_.string(), reason);
}

}  // namespace lockstep
