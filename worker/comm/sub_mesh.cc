#include "worker/comm/sub_mesh.h"

#include "base/check.h"

namespace lockstep {

SubMesh::SubMesh(Mesh& whole, int ranks)
    : whole_(whole),
      shard_{whole.shard().rank % ranks, ranks},
      first_(whole.shard().rank - shard_.rank) {
  LS_CHECK(whole.shard().ranks % ranks == 0);
}

Status SubMesh::connect(int, std::span<const std::string>) {
  return internal_error("a part of a mesh is connected with the whole");
}

Status SubMesh::exchange(std::span<const Send> sends, std::span<const Receive> receives) {
  std::vector<Send> whole_sends(sends.begin(), sends.end());
  std::vector<Receive> whole_receives(receives.begin(), receives.end());
  for (Send& send : whole_sends) send.peer = in_whole(send.peer);
  for (Receive& receive : whole_receives) receive.peer = in_whole(receive.peer);
  return whole_.exchange(whole_sends, whole_receives);
}

Status SubMesh::send(int peer, std::string_view message) {
  return whole_.send(in_whole(peer), message);
}

int SubMesh::in_whole(int rank) const {
  LS_CHECK(0 <= rank && rank < shard_.ranks);
  return first_ + rank;
}

}  // namespace lockstep
