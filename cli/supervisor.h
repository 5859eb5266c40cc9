#pragma once

#include <string>

#include "base/error.h"
#include "coordinator/core/commands.h"
#include "coordinator/core/dispatcher.h"
#include "system/host_port.h"

namespace lockstep {

// Looks after worker processes beside a coordinator. This one leaves that to others.
class Supervisor {
 public:
  virtual ~Supervisor() = default;

  virtual bool starts_workers() const { return false; }

  // These are called on the main thread, check() many times a second. A failure ends the process.
  virtual Status start(const HostPort& /*cluster*/) { return {}; }
  virtual Status check(const ClusterView&) { return {}; }
  virtual void stop() {}

  // These are called on any thread.
  virtual void observe(const Notice&) {}
  virtual std::string metrics_text() { return {}; }
};

}  // namespace lockstep
