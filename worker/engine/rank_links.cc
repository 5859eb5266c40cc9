#include "worker/engine/rank_links.h"

#include "base/engine_sizes.h"

namespace lockstep {

RankLinks::RankLinks(const LoadedModel& model, Backend& backend, std::unique_ptr<Mesh> mesh)
    : model_(model), backend_(backend), mesh_(std::move(mesh)), alone_(backend) {}

Result<Transport> RankLinks::connect(std::span<const std::string> addresses) {
  if (!mesh_) return Transport::kAuto;
  LS_TRY(mesh_->connect(model_.slice.replica_rank, addresses));
  const int64_t largest = model_.largest_exchange_bytes(backend_.traits().activations);
  // First, as NCCL's settings are chosen once, and must be from every rank's device.
  LS_ASSIGN(transport_, open({*mesh_, backend_, largest, aborted_}, whole_));

  const Parallelism parallelism = model_.slice.parallelism;
  if (transports_of(parallelism) == 1) return transport_;
  SubMesh& part = part_mesh_.emplace(*mesh_, inner_ranks(parallelism));
  const bool shares_device = model_.options.device_sharers > 1;
  const Result<Transport> opened = open({part, backend_, largest, aborted_, shares_device}, part_);
  if (!opened) {
    return within(fmt::format("joining ranks {} to {}", part.replica_rank(0),
                              part.replica_rank(part.shard().ranks - 1)),
                  opened.error());
  }
  inner_transport_ = *opened;
  return transport_;
}

Result<Transport> RankLinks::open(const TransportSetup& setup,
                                  std::unique_ptr<Communicator>& slot) {
  LS_ASSIGN(Connection connection, connect_transport(model_.options.transport, setup));
  const std::lock_guard lock(mutex_);
  slot = std::move(connection.communicator);
  if (aborted_) slot->abort();
  return connection.transport;
}

Communicators RankLinks::communicators() {
  const Parallelism parallelism = model_.slice.parallelism;
  return {among(parallelism.ranks()), among(parallelism.tensor),
          among(parallelism.expert_sharers()), transport_, inner_transport_};
}

Communicator& RankLinks::among(int ranks) {
  if (ranks == 1) return alone_;
  return ranks == model_.slice.parallelism.ranks() ? *whole_ : *part_;
}

// Both communicators queue on one backend, so neither can be destroyed while the other still waits.
void RankLinks::abort() {
  const std::lock_guard lock(mutex_);
  aborted_ = true;
  if (mesh_) mesh_->abort();
  if (whole_) whole_->abort();
  if (part_) part_->abort();
}

}  // namespace lockstep
