#include "worker/comm/nccl/environment.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <random>

#include "system/host_port.h"
#include "system/log.h"
#include "system/shared_memory.h"

namespace lockstep {
namespace {

constexpr const char* kHostId = "NCCL_HOSTID";

// NCCL takes these settings from nowhere else.
void set_unless_set(const char* name, const std::string& value) {
  if (std::getenv(name)) return;
  setenv(name, value.c_str(), 0);
  log_info("ranks share a GPU, so NCCL runs over sockets with {}={}", name, value);
}

Status refuse_twins(Mesh& mesh, std::span<const GpuRank> gpus) {
  const char* const id = std::getenv(kHostId);
  LS_ASSIGN(const auto ids, mesh.gather_all(id ? id : ""));
  for (size_t b = 0; b < gpus.size(); ++b) {
    for (size_t a = 0; a < b; ++a) {
      if (gpus[a].uuid != gpus[b].uuid || ids[a] != ids[b]) continue;
      return invalid(
          "ranks {} and {} share a GPU, and NCCL takes them for one host; start each worker with "
          "its own {}, or use --transport peer",
          a, b, kHostId);
    }
  }
  return {};
}

}  // namespace

Status prepare_nccl_environment(Mesh& mesh, std::span<const GpuRank> gpus) {
  const auto [rank, ranks] = mesh.shard();
  const auto neighbours = std::ranges::count(gpus, gpus[rank].loopback, &GpuRank::loopback);
  // NCCL reads both settings once in a process's life. So the id names the process, not its rank.
  static std::atomic<bool> settled = false;
  if (!settled.exchange(true) && shares_gpu(gpus, rank)) {
    std::random_device random;
    set_unless_set(kHostId, fmt::format("{}-{:08x}{:08x}", host_name(), random(), random()));
    if (neighbours == ranks) set_unless_set("NCCL_SOCKET_IFNAME", "lo");
  }
  if (neighbours > 1) warn_of_small_shm();
  return refuse_twins(mesh, gpus);
}

}  // namespace lockstep
