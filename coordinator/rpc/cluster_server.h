#pragma once

#include <memory>
#include <string>

#include "base/error.h"
#include "coordinator/rpc/cluster_dispatcher.h"
#include "system/host_port.h"
#include "system/tls_files.h"

namespace lockstep {

// The port that workers join, and the timer that drives the dispatcher.
class ClusterServer {
 public:
  struct Options {
    HostPort address;   // port 0 takes a free one
    std::string token;  // a worker must present it, unless it is empty
    // Contents. With an authority, a worker must present a certificate that it has signed.
    TlsFiles tls;
    // Also listen without TLS on a free loopback port, for children of this process.
    bool local_port = false;
    // A worker that states others is sent away to look for its own coordinator.
    std::string build;
    std::string name;
  };

  // `dispatcher` must outlive the server.
  static Result<std::unique_ptr<ClusterServer>> start(const Options& options,
                                                      ClusterDispatcher& dispatcher);

  // Breaks the workers' streams, and closes the port.
  virtual ~ClusterServer() = default;

  virtual int port() const = 0;
  virtual int local_port() const = 0;
};

}  // namespace lockstep
