#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "worker/comm/connect/connect.h"
#include "worker/comm/single_rank.h"
#include "worker/comm/sub_mesh.h"
#include "worker/engine/loaded_model.h"
#include "worker/model/communicators.h"

namespace lockstep {

// All that joins one rank to the others of its replica, for one epoch.
class RankLinks {
 public:
  // `mesh` is unconnected, or null in a replica of one. The model and the backend outlive this.
  RankLinks(const LoadedModel& model, Backend& backend, std::unique_ptr<Mesh> mesh);
  ~RankLinks() { abort(); }

  // Every rank calls it together. Returns the transport that spans the replica.
  Result<Transport> connect(std::span<const std::string> addresses);

  Mesh* mesh() { return mesh_.get(); }
  // After connect().
  Communicators communicators();

  // Any thread may call these. abort() ends every wait on every link, now and later.
  void abort();
  bool aborted() const { return aborted_; }

 private:
  Result<Transport> open(const TransportSetup& setup, std::unique_ptr<Communicator>& slot);
  Communicator& among(int ranks);

  const LoadedModel& model_;
  Backend& backend_;
  std::mutex mutex_;  // orders abort() with the making of what it aborts
  std::atomic<bool> aborted_ = false;
  Transport transport_ = Transport::kAuto;
  Transport inner_transport_ = Transport::kAuto;

  // Each uses the ones above it.
  const std::unique_ptr<Mesh> mesh_;
  std::optional<SubMesh> part_mesh_;
  SingleRank alone_;
  std::unique_ptr<Communicator> whole_;
  std::unique_ptr<Communicator> part_;  // of inner_ranks(), where transports_of() is 2
};

}  // namespace lockstep
