#pragma once

#include <span>

#include "worker/comm/gpu/gpu_ranks.h"

namespace lockstep {

// Every rank calls it together, before any call to NCCL. NCCL refuses two ranks on one GPU unless
// each claims a host of its own, so this sets NCCL_HOSTID for those, and NCCL_SOCKET_IFNAME if all
// ranks share a loopback. What the user has set stays. It also warns of a small /dev/shm.
Status prepare_nccl_environment(Mesh& mesh, std::span<const GpuRank> gpus);

}  // namespace lockstep
