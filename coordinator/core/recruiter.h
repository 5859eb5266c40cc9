#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/model_spec.h"
#include "coordinator/core/cluster_options.h"
#include "coordinator/core/roster.h"

namespace lockstep {

struct CandidateWorker;
struct PlacedReplica;

// Workers arrive one by one, and the first few that could form a replica may make a poor one. For
// this long after a change, a replica is not formed if those still to come might better it.
inline constexpr std::chrono::milliseconds kGatheringTime{2000};

// How long a spare waits for the workers that its host has announced, before it is made part of a
// replica that spans hosts. Processes that start together open their GPUs seconds apart.
inline constexpr std::chrono::milliseconds kHostGatheringTime{30'000};

// The pause after the second failed forming in a row doubles from the first of these to the second.
inline constexpr std::chrono::milliseconds kFirstBackoff{500};
inline constexpr std::chrono::milliseconds kLongestBackoff{30'000};

// Decides when to run placement, and turns its answer into orders.
class Recruiter {
 public:
  struct Recruit {
    WorkerId worker = 0;
    LoadOrder order;
    Range experts;  // that the order comes to
  };
  using Crew = std::vector<Recruit>;  // in rank order

  // All three must outlive this.
  Recruiter(const ClusterOptions& options, const Roster& roster, Commands& commands);

  void set_model(std::string model, ModelSpec spec);
  const std::optional<std::string>& model() const { return model_; }

  void on_change() { stale_ = true; }
  void on_join(bool rejoining, Instant now);
  void on_void(Instant now);
  void on_forming_failed(Instant began, Instant now);
  void on_formed();

  // Up to `wanted` crews of spares. `family` alone can continue the streams that have begun, so it
  // comes first. It costs nothing unless something has changed.
  std::vector<Crew> recruit(int wanted, const std::string& family, Instant now);

  // Empty while it is not known.
  std::string shortfall() const { return stale_ ? std::string() : shortfall_; }

 private:
  std::vector<WorkerId> ranked_workers() const;
  CandidateWorker candidate(const WorkerRecord& worker) const;
  bool holds_this_model(const Hello& hello) const;
  Crew crew_of(const PlacedReplica& replica, const std::vector<WorkerId>& ids) const;
  bool worth_waiting(const Crew& crew, Instant now) const;
  bool awaits_neighbours(const WorkerRecord& worker, Instant now) const;
  void note_shortfall(std::string shortfall);

  const ClusterOptions& options_;
  const Roster& roster_;
  Commands& commands_;
  std::optional<std::string> model_;
  ModelSpec spec_;
  bool stale_ = true;
  std::string shortfall_;
  std::optional<Instant> retry_at_;  // of a crew that was held back
  // The ends of waits for new workers, for those of an earlier stream, and for survivors.
  Instant joins_until_ = Instant::min();
  Instant rejoins_until_ = Instant::min();
  Instant releases_until_ = Instant::min();
  int failures_ = 0;
  Instant last_failure_ = Instant::min();
  Instant paused_until_ = Instant::min();
};

}  // namespace lockstep
