#pragma once

#include <functional>

#include "coordinator/api/generate/generator.h"
#include "coordinator/api/grpc/responder.h"
#include "coordinator/core/cluster_status.h"

// The services of the gRPC port. `generator` must outlive them.

namespace lockstep {

RpcService inference_service(Generator& generator);
RpcService kserve_service(Generator& generator);
RpcService status_service(std::function<ClusterStatus()> source);

}  // namespace lockstep
