#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/error.h"
#include "checkpoint/gguf/metadata.h"
#include "system/binary_file.h"

namespace lockstep {

struct GgufTensorInfo {
  std::string name;
  std::vector<int64_t> shape;  // outermost first, which is the reverse of the file's order
  uint32_t type = 0;           // ggml's number for it
  int64_t offset = 0;          // from the start of the file
};

// All that precedes the tensors' data in one file.
struct GgufHeader {
  GgufMetadata metadata;
  std::vector<GgufTensorInfo> tensors;
};

// Reads versions 2 and 3, little-endian. It does not check that the data is there.
Result<GgufHeader> read_gguf_header(const BinaryFile& file);

bool has_gguf_magic(const BinaryFile& file);

}  // namespace lockstep
