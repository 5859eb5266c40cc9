#pragma once

#include <string>

#include "base/error.h"
#include "system/host_port.h"
#include "system/tls_files.h"
#include "worker/rpc/member_driver.h"

namespace lockstep {

struct CoordinatorAccess {
  HostPort address;
  std::string token;
  TlsFiles tls;  // contents. With none, the stream is not encrypted.
  // The coordinator's must be the same.
  std::string build;
  std::string cluster_name;
};

// Keeps a member joined to its coordinator, however often that is absent or restarts. It looks for
// it at every address of the name. Returns when the member is dismissed, is refused, has failed or
// has left.
Status stay_joined(const CoordinatorAccess& coordinator, MemberDriver& member);

}  // namespace lockstep
