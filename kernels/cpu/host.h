#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "base/error.h"

// What this process may use of its machine. /proc and /sys are looked for under `root`. Limits of
// control groups count, in version 1 or 2, those of enclosing groups included.

namespace lockstep {

struct HostMemory {
  int64_t total = 0;
  int64_t available = 0;  // counts file pages, which the kernel can drop
};

Result<HostMemory> host_memory(const std::filesystem::path& root = "/");

// The processors of the affinity mask, or fewer if a quota would not keep them all busy.
int usable_processors(const std::filesystem::path& root = "/");

std::string processor_name(const std::filesystem::path& root = "/");

}  // namespace lockstep
