#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/range.h"
#include "coordinator/core/commands.h"

namespace lockstep {

enum class WorkerState {
  kConnected,  // it has not said Hello
  kSpare,
  kRank,
  kReleasing,  // its replica has ended, and it has yet to show that it outlived it
  kDismissed,  // it stays on the books until it hangs up or falls silent
};

// A worker's part in one epoch.
struct Role {
  Epoch epoch = kNoEpoch;
  int replica = 0;
  int rank = 0;
  Range experts;  // empty for a dense model
  bool served = false;
  std::optional<Loaded> loaded;
  std::optional<EngineInfo> ready;
  int64_t progress = 0;
  Instant advanced{};               // when it last made progress, or was told to release
  std::vector<ExpertLoad> counted;  // as in ExpertTally::add()
};

struct WorkerRecord {
  WorkerState state = WorkerState::kConnected;
  Instant last_heard{};
  Instant spare_since{};
  Hello hello;  // `holds` follows the orders that it is given
  Role role;    // of a rank, and until it has released
  bool leaving = false;
  int failed_formings = 0;  // in a row
};

// The workers that have a stream.
class Roster {
 public:
  using Workers = std::map<WorkerId, WorkerRecord>;

  // `commands` must outlive this.
  explicit Roster(Commands& commands) : commands_(commands) {}

  WorkerId add(Instant now);
  void erase(WorkerId id);
  void set_state(WorkerId id, WorkerState state);

  WorkerRecord* find(WorkerId id);
  WorkerRecord& at(WorkerId id) { return workers_.at(id); }
  const WorkerRecord& at(WorkerId id) const { return workers_.at(id); }
  const Workers& all() const { return workers_; }
  int count(WorkerState state) const { return counts_[static_cast<size_t>(state)]; }
  int joined() const;

  // Gives every worker `pause` more time for whatever is awaited from it.
  void excuse(std::chrono::milliseconds pause, Instant now);

  // "worker 3 (pid 41 on host)"
  std::string name(WorkerId id) const;
  // Posts a notice: the worker's name, then `what`.
  void notify(Notice::Kind kind, WorkerId id, std::string_view what);
  // The same, with its rank and replica if it has them.
  void blame(Notice::Kind kind, WorkerId id, std::string_view what);

 private:
  Commands& commands_;
  Workers workers_;
  std::array<int, static_cast<size_t>(WorkerState::kDismissed) + 1> counts_{};
  WorkerId last_id_ = 0;
};

// Whether it was welcomed, and has not been dismissed.
bool has_joined(const WorkerRecord& worker);

}  // namespace lockstep
