#include "worker/comm/mesh.h"

namespace lockstep {

Result<std::vector<std::string>> Mesh::gather_all(std::string_view mine) {
  const Shard self = shard();
  for (int peer = 0; peer < self.ranks; ++peer) {
    if (peer != self.rank) LS_TRY(send(peer, mine));
  }
  std::vector<std::string> all(self.ranks, std::string(mine));
  for (int peer = 0; peer < self.ranks; ++peer) {
    if (peer == self.rank) continue;
    LS_ASSIGN(all[peer], receive(peer));
  }
  return all;
}

}  // namespace lockstep
