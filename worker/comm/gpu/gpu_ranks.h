#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/open_queue.h"
#include "worker/comm/mesh.h"

// What the transports between GPUs have in common.

namespace lockstep {

struct GpuRank {
  std::string uuid;
  std::string loopback;  // ranks for which it is equal reach each other on 127.0.0.1
  int multiprocessors = 0;
};

// Every rank calls it together, and all fail if one has no GPU. It makes the backend's GPU current.
Result<std::vector<GpuRank>> gather_gpu_ranks(Mesh& mesh, const Backend& backend);

bool shares_gpu(std::span<const GpuRank> ranks, int rank);

// Every rank calls it together, and gets the failure of the lowest rank that has one.
Status first_failure(Mesh& mesh, const Status& mine);

// Queues the part of an exchange that a rank has with itself.
void copy_to_self(Backend& backend, int rank, std::span<const Send> sends,
                  std::span<const Receive> receives);

}  // namespace lockstep
