#include "system/file_bytes.h"

namespace lockstep {

Result<std::string> read_bytes(const BinaryFile& file, int64_t offset, int64_t count) {
  std::string bytes(count, '\0');
  LS_TRY(file.read(offset, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

}  // namespace lockstep
