#include "worker/comm/gpu/gpu_ranks.h"

#include <algorithm>
#include <filesystem>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/cuda_status.h"
#include "system/host_port.h"

namespace lockstep {
namespace {

Result<GpuRank> describe(const Backend& backend) {
  const OpenQueue* gpu = cuda_queue_of(backend);
  if (!gpu) return invalid("this transport joins GPUs; workers on CPUs need --transport ucx");
  LS_TRY(checked(cudaSetDevice(gpu->index), "to open the GPU"));
  cudaDeviceProp card{};
  LS_TRY(checked(cudaGetDeviceProperties(&card, gpu->index), "to describe the GPU"));
  std::error_code ignored;
  const auto network = std::filesystem::read_symlink("/proc/self/ns/net", ignored);
  return GpuRank{.uuid = std::string(card.uuid.bytes, sizeof card.uuid.bytes),
                 .loopback = host_name() + " " + network.string(),
                 .multiprocessors = card.multiProcessorCount};
}

}  // namespace

Result<std::vector<GpuRank>> gather_gpu_ranks(Mesh& mesh, const Backend& backend) {
  const Result<GpuRank> mine = describe(backend);
  LS_TRY(first_failure(mesh, mine ? Status() : Failure(mine.error())));
  LS_ASSIGN(const auto uuids, mesh.gather_all(mine->uuid));
  LS_ASSIGN(const auto loopbacks, mesh.gather_all(mine->loopback));
  LS_ASSIGN(const auto sizes, mesh.gather_all(std::to_string(mine->multiprocessors)));
  std::vector<GpuRank> ranks;
  for (size_t rank = 0; rank < uuids.size(); ++rank) {
    ranks.push_back({uuids[rank], loopbacks[rank], std::atoi(sizes[rank].c_str())});
  }
  return ranks;
}

bool shares_gpu(std::span<const GpuRank> ranks, int rank) {
  return std::ranges::count(ranks, ranks[rank].uuid, &GpuRank::uuid) > 1;
}

Status first_failure(Mesh& mesh, const Status& mine) {
  const std::string told = mine ? "" : static_cast<char>(mine.error().code) + mine.error().message;
  LS_ASSIGN(const auto all, mesh.gather_all(told));
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].empty()) continue;
    return within(fmt::format("rank {}", mesh.replica_rank(static_cast<int>(rank))),
                  {static_cast<ErrorCode>(all[rank][0]), all[rank].substr(1)});
  }
  return {};
}

void copy_to_self(Backend& backend, int rank, std::span<const Send> sends,
                  std::span<const Receive> receives) {
  auto receive = receives.begin();
  for (const Send& send : sends) {
    if (send.peer != rank) continue;
    receive = std::ranges::find(receive, receives.end(), rank, &Receive::peer);
    LS_CHECK(receive != receives.end() && receive->bytes == send.bytes);
    if (send.bytes > 0) backend.copy(receive->data, send.data, send.bytes);
    ++receive;
  }
}

}  // namespace lockstep
