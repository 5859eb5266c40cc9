#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/sim/network.h"
#include "tests/sim/scenario.h"
#include "tests/worker/schedule/fake_device.h"
#include "worker/member/member.h"
#include "worker/schedule/replica_scheduler.h"

namespace lockstep::sim {

// Where a worker runs. It outlives the processes that run there.
struct Site {
  Hardware hardware;
  Path up;
  Path down;
  Time links_cut_until{};
  // Each of these strikes once, at the next chance.
  bool failing_load = false;
  bool slow_load = false;
  bool failing_link = false;
  bool other_build = false;
};

class SimEngine;

// The engines that have a rank open, by its address.
using Fabric = std::map<std::string, SimEngine*>;

// Carries out a member's engine actions. Rank 0 runs the production scheduler on fake devices,
// and a step ends only while every rank takes part.
class SimEngine {
 public:
  // All must outlive this. `crash` ends the process.
  SimEngine(Stage& stage, Fabric& fabric, Site& site, Process& process, Member& member,
            std::function<void()> crash);

  void perform(EngineAction action);

  // Looks at the other ranks again, and pulses if idle.
  void poll();

  // Each is false if there is no rank for it to strike.
  bool hang();
  bool fail(ErrorCode code);

  // As when the process dies.
  void drop_rank();

  int64_t progress() const { return rank_ ? rank_->progress : 0; }
  bool serving() const { return rank_ && rank_->state == State::kServing && !rank_->hung; }
  // Whether it holds no request and no page.
  bool empty() const;

 private:
  enum class State { kOpen, kConnecting, kServing, kFailed };

  struct Lead {
    explicit Lead(const std::vector<SchedulerOptions>& groups)
        : scheduler(groups), devices(groups.begin(), groups.end()) {}

    ReplicaScheduler scheduler;
    std::vector<FakeDevice> devices;    // one for each attention group
    std::deque<ReplicaStep> in_flight;  // one with no plans is a pulse
    EngineReport report;                // with the figures last sent
    bool stepping = false;
    Time last_launch{};
  };

  struct Rank {
    std::string address;
    State state = State::kOpen;
    std::vector<std::string> addresses;
    bool hung = false;
    bool notices_loss = false;  // some transports wait for a dead peer until they are aborted
    int64_t progress = 0;
    std::optional<Lead> lead;
    LayerLoads loads;
    bool loads_changed = false;
  };

  void on(LoadWeights load);
  void on(OpenRank);
  void on(StartRank start);
  void on(CloseRank);
  void on(SubmitRequest submit);
  void on(CancelRequest cancel);

  // The event is dropped if the rank has closed by then.
  void later(Time delay, std::function<void()> event);
  std::vector<SimEngine*> ranks() const;
  bool takes_part() const;
  bool all_take_part() const;
  void connect();
  void turn();
  void launch(ReplicaStep step);
  StepResult run(FakeDevice& device, StepPlan plan) const;
  void count_loads(const ReplicaStep& step);
  void finish_step();
  void succumb();
  void report();

  Stage& stage_;
  Fabric& fabric_;
  Site& site_;
  Process& process_;
  Member& member_;
  const std::function<void()> crash_;
  std::optional<LoadOrder> weights_;
  bool loading_ = false;
  std::shared_ptr<Rank> rank_;
};

}  // namespace lockstep::sim
