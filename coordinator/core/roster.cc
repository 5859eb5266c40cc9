#include "coordinator/core/roster.h"

#include <algorithm>

namespace lockstep {

bool has_joined(const WorkerRecord& worker) {
  return worker.state != WorkerState::kConnected && worker.state != WorkerState::kDismissed;
}

WorkerId Roster::add(Instant now) {
  workers_[++last_id_].last_heard = now;
  ++counts_[static_cast<size_t>(WorkerState::kConnected)];
  return last_id_;
}

void Roster::erase(WorkerId id) {
  --counts_[static_cast<size_t>(at(id).state)];
  workers_.erase(id);
}

void Roster::set_state(WorkerId id, WorkerState state) {
  WorkerRecord& worker = at(id);
  --counts_[static_cast<size_t>(worker.state)];
  ++counts_[static_cast<size_t>(state)];
  worker.state = state;
}

WorkerRecord* Roster::find(WorkerId id) {
  const auto found = workers_.find(id);
  return found == workers_.end() ? nullptr : &found->second;
}

int Roster::joined() const {
  return count(WorkerState::kSpare) + count(WorkerState::kRank) + count(WorkerState::kReleasing);
}

void Roster::excuse(std::chrono::milliseconds pause, Instant now) {
  for (auto& [id, worker] : workers_) {
    worker.last_heard = std::min(worker.last_heard + pause, now);
    worker.role.advanced = std::min(worker.role.advanced + pause, now);
  }
}

std::string Roster::name(WorkerId id) const {
  const Hello& hello = at(id).hello;
  return fmt::format("worker {} (pid {} on {})", id, hello.pid, hello.host);
}

void Roster::notify(Notice::Kind kind, WorkerId id, std::string_view what) {
  const Hello& hello = at(id).hello;
  commands_.notices.push_back({kind, fmt::format("{} {}", name(id), what), hello.host, hello.pid});
}

void Roster::blame(Notice::Kind kind, WorkerId id, std::string_view what) {
  const Role& role = at(id).role;
  if (role.epoch == kNoEpoch) return notify(kind, id, what);
  notify(kind, id, fmt::format("as rank {} of replica {} {}", role.rank, role.replica, what));
}

}  // namespace lockstep
