#include "worker/comm/connect/connect.h"

#include <fstream>

#include "system/host_port.h"
#include "system/log.h"
#include "worker/comm/connect/choice.h"
#include "worker/comm/connect/link_check.h"
#include "worker/comm/single_rank.h"
#include "worker/comm/ucx/ucx_communicator.h"
#include "worker/comm/ucx/ucx_mesh.h"
#ifdef LOCKSTEP_CUDA
#include "worker/comm/nccl/nccl_communicator.h"
#include "worker/comm/peer/peer_communicator.h"
#endif

namespace lockstep {
namespace {

// Machines may share a name, and the containers of one machine share its boot id.
std::string host_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return fmt::format("{} (boot {})", host_name(), boot.substr(0, 8));
}

Result<std::vector<RankFacts>> gather_facts(Transport wanted, const TransportSetup& setup) {
  const bool gpu = !setup.backend.device().family.starts_with("cpu");
  const std::string mine = std::string{static_cast<char>(wanted), gpu} + host_identity();
  LS_ASSIGN(const std::vector<std::string> messages, setup.mesh.gather_all(mine));
  std::vector<RankFacts> facts;
  for (const std::string& message : messages) {
    facts.push_back({static_cast<Transport>(message.at(0)), message.at(1) != 0, message.substr(2)});
  }
  return facts;
}

// `bounced` holds the links of kPeer that failed their check.
Result<std::unique_ptr<Communicator>> open_transport(
    Transport transport, const TransportSetup& setup,
    [[maybe_unused]] std::span<const Link> bounced) {
  if (transport == Transport::kUcx) return open_ucx(setup.mesh, setup.backend, setup.largest_bytes);
#ifdef LOCKSTEP_CUDA
  if (transport == Transport::kNccl) return open_nccl(setup);
  return open_peer(setup, {.bounced = {bounced.begin(), bounced.end()},
                           .bounce_all = transport == Transport::kPeerBounce});
#else
  return invalid("this build has no {} transport", name_of(transport));
#endif
}

}  // namespace

Result<std::unique_ptr<Mesh>> open_mesh() { return open_ucx_mesh(); }

Result<Connection> connect_transport(Transport wanted, const TransportSetup& setup) {
  LS_ASSIGN(const std::vector<RankFacts> facts, gather_facts(wanted, setup));
  LS_ASSIGN(const Transport transport, choose_transport(facts));
  const auto [rank, ranks] = setup.mesh.shard();
  if (ranks == 1) return Connection{std::make_unique<SingleRank>(setup.backend), transport};

  const auto open = [&](std::span<const Link> bounced) {
    return open_transport(transport, setup, bounced);
  };
  LS_ASSIGN(std::unique_ptr<Communicator> communicator, open_checked(transport, open, setup));
  const Mesh& mesh = setup.mesh;
  log_info("rank {} uses the {} transport{} among ranks {} to {}; every link passed its check",
           mesh.replica_rank(rank), name_of(transport),
           wanted == Transport::kAuto ? " (chosen by auto)" : "", mesh.replica_rank(0),
           mesh.replica_rank(ranks - 1));
  return Connection{std::move(communicator), transport};
}

}  // namespace lockstep
