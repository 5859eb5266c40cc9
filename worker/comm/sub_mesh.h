#pragma once

#include "worker/comm/mesh.h"

namespace lockstep {

// Some neighbouring ranks of a connected mesh, numbered from 0. It has no links of its own, so any
// two ranks must make their calls on the whole mesh and on this one in the same order, and an abort
// or a failure ends both.
class SubMesh final : public Mesh {
 public:
  // `whole` must outlive it. Its ranks are cut into runs of `ranks`, and this is the caller's.
  SubMesh(Mesh& whole, int ranks);

  std::string address() const override { return whole_.address(); }
  Status connect(int rank, std::span<const std::string> addresses) override;
  Shard shard() const override { return shard_; }
  int replica_rank(int rank) const override { return whole_.replica_rank(in_whole(rank)); }
  Status exchange(std::span<const Send> sends, std::span<const Receive> receives) override;
  Status send(int peer, std::string_view message) override;
  Result<std::string> receive(int peer) override { return whole_.receive(in_whole(peer)); }
  void abort() override { whole_.abort(); }

 private:
  int in_whole(int rank) const;

  Mesh& whole_;
  Shard shard_;
  int first_;
};

}  // namespace lockstep
