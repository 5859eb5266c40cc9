#pragma once

#include <deque>
#include <memory>

#include "tests/sim/sim_coordinator.h"
#include "tests/sim/sim_worker.h"

namespace lockstep::sim {

// A cluster and its clients, with something like Kubernetes that restarts whatever exits.
class World {
 public:
  World(Scenario scenario, uint64_t seed, bool tracing = false);
  World(const World&) = delete;

  // Runs the storm, lets it pass, and demands that the cluster recovers and serves. Throws
  // std::logic_error as soon as a rule is broken.
  void run();

  const Tally& tally() const { return stage_.tally; }

 private:
  struct Machine {
    Site site;
    std::unique_ptr<SimWorker> worker;
    int pid = 0;
  };

  void start_coordinator();
  void start_worker(Machine& machine);
  void send_requests();
  void send_faults();
  bool strike(Fault fault, Machine& machine);
  bool strike_coordinator(Fault fault);
  void run_until_calm();
  const char* unrest() const;

  Stage stage_;
  Fabric fabric_;
  Clients clients_{stage_};
  std::unique_ptr<SimCoordinator> coordinator_;
  std::deque<Machine> machines_;
  Time faults_until_{};  // the end of the longest fault so far
  int last_pid_ = 0;
};

}  // namespace lockstep::sim
