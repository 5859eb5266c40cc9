#pragma once

#include <deque>
#include <memory>
#include <utility>

#include "tests/sim/timeline.h"

namespace lockstep::sim {

// Whatever happens to a simulated process passes through this, which holds it back while the
// process is stopped and drops it once the process is dead.
class Process : public std::enable_shared_from_this<Process> {
 public:
  using Event = Timeline::Event;

  // `epilogue` follows each event.
  Process(Timeline& timeline, Event epilogue)
      : timeline_(timeline), epilogue_(std::move(epilogue)) {}

  bool alive() const { return alive_; }
  bool running() const { return alive_ && !stopped_; }

  void run(Event event) {
    if (!alive_) return;
    if (stopped_) return backlog_.push_back(std::move(event));
    event();
    if (alive_) epilogue_();
  }

  void after(Time delay, Event event) {
    timeline_.after(delay, [self = shared_from_this(), event = std::move(event)]() mutable {
      self->run(std::move(event));
    });
  }

  void stop_for(Time time) {
    if (std::exchange(stopped_, true)) return;
    timeline_.after(time, [self = shared_from_this()] {
      self->stopped_ = false;
      for (Event& event : std::exchange(self->backlog_, {})) self->run(std::move(event));
    });
  }

  void kill() {
    alive_ = false;
    backlog_.clear();
  }

 private:
  Timeline& timeline_;
  const Event epilogue_;
  bool alive_ = true;
  bool stopped_ = false;
  std::deque<Event> backlog_;
};

}  // namespace lockstep::sim
