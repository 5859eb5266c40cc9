// The steps by which spares become a replica.

#include <algorithm>
#include <utility>

#include "base/byte_size.h"
#include "coordinator/core/membership.h"

namespace lockstep {

void Membership::assign(Recruiter::Crew crew) {
  std::vector<WorkerId> ranks;
  for (const Recruiter::Recruit& recruit : crew) ranks.push_back(recruit.worker);
  const Replica& replica = table_.add(ranks, roster_.at(ranks.front()).hello.device.family, now_);
  for (auto& [id, order, experts] : crew) {
    WorkerRecord& worker = roster_.at(id);
    worker.role = {.epoch = replica.epoch,
                   .replica = replica.index,
                   .rank = order.part.rank,
                   .experts = experts};
    worker.hello.holds = order;
    roster_.set_state(id, WorkerState::kRank);
    roster_.notify(Notice::Kind::kAssigned, id,
                   fmt::format("is rank {} of replica {} (epoch {})", worker.role.rank,
                               replica.index, replica.epoch));
    commands_.sends.emplace_back(id, Assign{replica.index, replica.epoch, std::move(order)});
  }
}

void Membership::on(WorkerId id, Loaded loaded) {
  Replica* const replica = replica_of(id, loaded.epoch);
  if (!replica || replica->connecting) return;
  roster_.at(id).role.loaded = std::move(loaded);
  const auto has_loaded = [&](WorkerId rank) { return roster_.at(rank).role.loaded.has_value(); };
  if (!std::ranges::all_of(replica->ranks, has_loaded)) return;
  const std::string fingerprint = fingerprint_.value_or(commonest_fingerprint(*replica));
  if (refuse_other_checkpoints(*replica, fingerprint)) return;
  fingerprint_ = fingerprint;
  start(*replica);
}

// A tie goes to the lower rank.
std::string Membership::commonest_fingerprint(const Replica& replica) const {
  std::vector<std::string> all;
  for (const WorkerId id : replica.ranks) all.push_back(roster_.at(id).role.loaded->fingerprint);
  return std::ranges::max(all, {}, [&](const auto& one) { return std::ranges::count(all, one); });
}

// True if there were any, which ends the replica.
bool Membership::refuse_other_checkpoints(const Replica& replica, const std::string& fingerprint) {
  std::vector<WorkerId> others = replica.ranks;
  std::erase_if(
      others, [&](WorkerId id) { return roster_.at(id).role.loaded->fingerprint == fingerprint; });
  for (const WorkerId id : others) {
    const Error error{
        ErrorCode::kInvalid,
        fmt::format("its checkpoint at {} has the fingerprint {}, and {} {}", *model(),
                    roster_.at(id).role.loaded->fingerprint,
                    fingerprint_ ? "the cluster serves" : "the other ranks have", fingerprint)};
    roster_.blame(Notice::Kind::kRefused, id, "was refused: " + error.message);
    dismiss(id, error);
  }
  return !others.empty();
}

void Membership::start(Replica& replica) {
  replica.connecting = true;
  replica.phase_began = now_;
  Start message{replica.epoch};
  for (const WorkerId id : replica.ranks) {
    message.addresses.push_back(std::move(roster_.at(id).role.loaded->address));
  }
  for (const WorkerId id : replica.ranks) commands_.sends.emplace_back(id, message);
}

void Membership::on(WorkerId id, const Ready& ready) {
  Replica* const replica = replica_of(id, ready.epoch);
  if (!replica || !replica->connecting || replica->loaded()) return;
  roster_.at(id).role.ready = ready.info;
  on_stats(id, ready.epoch, ready.stats);
  const auto is_ready = [&](WorkerId rank) { return roster_.at(rank).role.ready.has_value(); };
  if (std::ranges::all_of(replica->ranks, is_ready)) open(*replica);
}

void Membership::open(Replica& replica) {
  table_.set_ready(replica, *roster_.at(replica.leader()).role.ready);
  recruiter_.on_formed();
  for (const WorkerId id : replica.ranks) {
    WorkerRecord& worker = roster_.at(id);
    worker.failed_formings = 0;
    worker.role.served = true;
    worker.role.advanced = now_;
    const EngineInfo& info = *worker.role.ready;
    const std::string as =
        replica.ranks.size() == 1
            ? ""
            : fmt::format(" as rank {}, over {}", worker.role.rank, name_of(info.transport));
    roster_.notify(Notice::Kind::kReady, id,
                   fmt::format("serves replica {}{}: {} of weights, {} of cache, a context of {} "
                               "tokens",
                               replica.index, as, ByteSize{info.weight_bytes},
                               ByteSize{info.cache_bytes}, info.max_model_len));
  }
}

}  // namespace lockstep
