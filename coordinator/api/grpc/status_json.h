#pragma once

#include <string>

#include "base/error.h"
#include "coordinator/core/cluster_status.h"

namespace lockstep {

// The answer of lockstep.v1.Cluster/Status, as JSON.
Result<std::string> status_json(const ClusterStatus& status);

}  // namespace lockstep
