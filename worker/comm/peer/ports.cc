#include "worker/comm/peer/ports.h"

#include "kernels/cuda/cuda_status.h"
#include "system/log.h"
#include "worker/comm/gpu/gpu_ranks.h"
#include "worker/comm/peer/shared_memory.h"

namespace lockstep {
namespace {

Result<std::shared_ptr<Port>> map_port(Residence residence, const Descriptor& memory, int gpu) {
  if (!memory) {
    return unavailable(
        "its memory did not arrive; the peer transport needs all ranks on one host and in one "
        "network namespace");
  }
  LS_ASSIGN(const auto mapped, map_shared(residence, memory, gpu, sizeof(Port)));
  return std::static_pointer_cast<Port>(mapped);
}

// A port for this rank to read, with its counts at zero before any peer can know of it.
Result<PortPair> create_port(Residence residence, const OpenQueue& gpu, Descriptor& memory) {
  LS_ASSIGN(Descriptor created, create_shared(residence, gpu.index, sizeof(Port)));
  LS_ASSIGN(auto port, map_port(residence, created, gpu.index));
  LS_TRY(checked(cudaMemsetAsync(port.get(), 0, offsetof(Port, slots), gpu.queue.stream),
                 "to clear a port"));
  LS_TRY(checked(cudaStreamSynchronize(gpu.queue.stream), "to clear a port"));
  memory = std::move(created);
  return PortPair{.from = std::move(port)};
}

// By peer. Each may fail alone, and one that is not wanted is empty.
Result<std::vector<Result<PortPair>>> try_ports(Mesh& mesh, const OpenQueue& gpu,
                                                Residence residence,
                                                const std::vector<bool>& wanted) {
  std::vector<Result<PortPair>> pairs(wanted.size());
  std::vector<Descriptor> mine(wanted.size());
  for (size_t peer = 0; peer < wanted.size(); ++peer) {
    if (wanted[peer]) pairs[peer] = create_port(residence, gpu, mine[peer]);
  }
  LS_ASSIGN(const auto theirs, swap_descriptors(mesh, mine));
  for (size_t peer = 0; peer < wanted.size(); ++peer) {
    if (!wanted[peer] || !pairs[peer]) continue;
    if (auto port = map_port(residence, theirs[peer], gpu.index)) {
      pairs[peer]->to = std::move(*port);
    } else {
      pairs[peer] = Failure(port.error());
    }
  }
  return pairs;
}

// Leaves empty the pairs that are not wanted, or that either end could not open.
Result<std::vector<PortPair>> open_direct(Mesh& mesh, const OpenQueue& gpu,
                                          const std::vector<bool>& wanted) {
  const auto [rank, ranks] = mesh.shard();
  LS_ASSIGN(auto tried, try_ports(mesh, gpu, Residence::kDevice, wanted));
  std::string opened(ranks, 'n');
  for (int peer = 0; peer < ranks; ++peer) {
    if (tried[peer] && wanted[peer]) opened[peer] = 'y';
    if (tried[peer]) continue;
    log_warning("the link with rank {} will bounce through pinned host memory: {}",
                mesh.replica_rank(peer), tried[peer].error().message);
  }
  LS_ASSIGN(const auto opened_by, mesh.gather_all(opened));
  std::vector<PortPair> pairs(ranks);
  for (int peer = 0; peer < ranks; ++peer) {
    if (opened[peer] == 'y' && opened_by[peer].at(rank) == 'y') pairs[peer] = *tried[peer];
  }
  return pairs;
}

}  // namespace

Result<std::vector<PortPair>> open_ports(Mesh& mesh, const OpenQueue& gpu,
                                         const std::vector<bool>& direct) {
  const auto [rank, ranks] = mesh.shard();
  LS_ASSIGN(std::vector<PortPair> pairs, open_direct(mesh, gpu, direct));
  std::vector<bool> missing(ranks);
  for (int peer = 0; peer < ranks; ++peer) missing[peer] = peer != rank && !pairs[peer].to;
  LS_ASSIGN(const auto on_host, try_ports(mesh, gpu, Residence::kHost, missing));
  Status outcome;
  for (int peer = 0; peer < ranks && outcome; ++peer) {
    if (!on_host[peer]) {
      outcome = within(fmt::format("the link with rank {}", mesh.replica_rank(peer)),
                       on_host[peer].error());
    } else if (missing[peer]) {
      pairs[peer] = *on_host[peer];
    }
  }
  LS_TRY(first_failure(mesh, outcome));
  return pairs;
}

}  // namespace lockstep
