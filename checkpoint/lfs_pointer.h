#pragma once

#include <algorithm>

#include "system/file_bytes.h"

namespace lockstep {

// A clone that was made without Git LFS has short texts in place of its weights.
inline Status refuse_lfs_pointer(const BinaryFile& file) {
  LS_ASSIGN(const std::string& start, read_bytes(file, 0, std::min<int64_t>(file.size(), 32)));
  if (!start.starts_with("version https://git-lfs")) return {};
  return invalid("{} is a Git LFS pointer, not the weights; run `git lfs pull` there",
                 file.path().string());
}

}  // namespace lockstep
