#pragma once

#include <memory>
#include <string>

#include "base/error.h"
#include "coordinator/rpc/cluster_dispatcher.h"
#include "system/host_port.h"

namespace lockstep {

// The port that workers join, and the timer that drives the dispatcher.
class ClusterServer {
 public:
  // Port 0 takes a free one. A worker must present `token`, unless that is empty. `dispatcher`
  // must outlive the server.
  static Result<std::unique_ptr<ClusterServer>> start(const HostPort& address, std::string token,
                                                      ClusterDispatcher& dispatcher);

  // Breaks the workers' streams, and closes the port.
  virtual ~ClusterServer() = default;

  virtual int port() const = 0;
};

}  // namespace lockstep
