#include "kernels/cpu/host.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <thread>
#include <vector>

#include "base/range.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// The rest of the first line that starts with `key`.
std::string line_after(const fs::path& file, std::string_view key) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return {};
}

// Empty for a missing file or key, and for "max".
std::optional<int64_t> number_in(const fs::path& file, std::string_view key = "") {
  int64_t value = 0;
  if (std::istringstream(line_after(file, key)) >> value) return value;
  return std::nullopt;
}

// The folders of this process's group and of those around it. In a container some do not exist,
// since the mount starts at the container's own group.
std::vector<fs::path> group_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string id, controllers, group;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    fs::path folder = root / "sys/fs/cgroup";
    if (!controllers.empty()) {
      if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
      folder /= controller;
    }
    folders.push_back(folder);
    for (const fs::path& part : fs::path(group).relative_path()) folders.push_back(folder /= part);
  }
  return folders;
}

struct MemoryFiles {
  const char* limit;
  const char* usage;
  const char* active_files;  // keys in memory.stat
  const char* inactive_files;
};

constexpr MemoryFiles kMemoryFiles[] = {
    {"memory.max", "memory.current", "active_file ", "inactive_file "},
    {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file ",
     "total_inactive_file "},
};

void apply_limit(const fs::path& folder, const MemoryFiles& files, HostMemory& memory) {
  const std::optional<int64_t> limit = number_in(folder / files.limit);
  if (!limit) return;
  const int64_t held = number_in(folder / files.usage).value_or(0) -
                       number_in(folder / "memory.stat", files.active_files).value_or(0) -
                       number_in(folder / "memory.stat", files.inactive_files).value_or(0);
  memory.total = std::min(memory.total, *limit);
  memory.available = std::clamp<int64_t>(*limit - std::max<int64_t>(held, 0), 0, memory.available);
}

std::optional<int64_t> processors_in_quota(const fs::path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    quota = number_in(folder / "cpu.cfs_quota_us").value_or(0);
    period = number_in(folder / "cpu.cfs_period_us").value_or(0);
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return ceil_div(quota, period);
}

}  // namespace

Result<HostMemory> host_memory(const fs::path& root) {
  const fs::path file = root / "proc/meminfo";
  const std::optional<int64_t> total = number_in(file, "MemTotal:");
  const std::optional<int64_t> available = number_in(file, "MemAvailable:");
  if (!total || !available) {
    return internal_error("cannot read MemTotal and MemAvailable from {}", file.string());
  }
  HostMemory memory{*total * 1024, *available * 1024};
  for (const fs::path& folder : group_folders(root, "memory")) {
    for (const MemoryFiles& files : kMemoryFiles) apply_limit(folder, files, memory);
  }
  return memory;
}

int usable_processors(const fs::path& root) {
  cpu_set_t mask;
  int64_t count = std::thread::hardware_concurrency();
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) count = CPU_COUNT(&mask);
  for (const fs::path& folder : group_folders(root, "cpu")) {
    count = std::min(count, processors_in_quota(folder).value_or(count));
  }
  return std::max(1, static_cast<int>(count));
}

std::string processor_name(const fs::path& root) {
  const std::string rest = line_after(root / "proc/cpuinfo", "model name");
  const size_t start = rest.find_first_not_of(" \t:");
  return start == std::string::npos ? "CPU" : rest.substr(start);
}

}  // namespace lockstep
