#include "worker/comm/ucx/ucx_communicator.h"

#include <algorithm>
#include <cstdlib>

#include "worker/comm/ucx/host_communicator.h"
#include "worker/comm/ucx/staged_communicator.h"

namespace lockstep {
namespace {

constexpr int64_t kLeastPieceBytes = 1 << 20;
constexpr int64_t kMostPieceBytes = 16 << 20;

Result<int64_t> agree_on_piece_bytes(Mesh& mesh, int64_t largest_bytes) {
  LS_ASSIGN(const std::vector<std::string> wishes, mesh.gather_all(std::to_string(largest_bytes)));
  int64_t bytes = kLeastPieceBytes;
  for (const std::string& wish : wishes) bytes = std::max<int64_t>(bytes, std::atoll(wish.c_str()));
  return round_up(std::min(bytes, kMostPieceBytes), 256);
}

}  // namespace

Result<std::unique_ptr<Communicator>> open_ucx(Mesh& mesh, Backend& backend,
                                               int64_t largest_bytes) {
  LS_ASSIGN(const int64_t piece_bytes, agree_on_piece_bytes(mesh, largest_bytes));
  if (backend.traits().asynchronous) return ucx::open_staged(mesh, backend, piece_bytes);
  return std::make_unique<ucx::HostCommunicator>(mesh, piece_bytes);
}

}  // namespace lockstep
