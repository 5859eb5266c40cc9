#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "tests/sim/sim_engine.h"

namespace lockstep::sim {

// One worker process: the production Member, between a simulated stream and a simulated engine.
class SimWorker {
 public:
  struct Hooks {
    std::function<void(Stream)> accept;  // the coordinator's port
    std::function<void()> on_exit;       // must not destroy the worker at once
  };

  // The references must outlive this.
  SimWorker(Stage& stage, Fabric& fabric, Site& site, int pid, Hooks hooks);
  SimWorker(const SimWorker&) = delete;
  ~SimWorker() { process_->kill(); }

  void exit();
  void drain();
  // False if there is no stream.
  bool reset_stream();

  Process& process() { return *process_; }
  SimEngine& engine() { return engine_; }

 private:
  void connect();
  void hear(std::optional<CoordinatorMessage> message);
  void hang_up();
  void tick();
  void act();

  Stage& stage_;
  Site& site_;
  const Hooks hooks_;
  const std::shared_ptr<Process> process_;
  Member member_;
  SimEngine engine_;
  std::optional<Stream> stream_;
};

}  // namespace lockstep::sim
