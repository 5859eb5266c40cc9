#pragma once

#include <functional>
#include <string>

#include "coordinator/api/generate/api_key.h"
#include "coordinator/core/cluster_status.h"
#include "lockstep/v1/cluster_status.grpc.pb.h"

namespace lockstep {

class StatusService final : public v1::Cluster::CallbackService {
 public:
  StatusService(std::function<ClusterStatus()> source, ApiKeys api_keys);

  grpc::ServerUnaryReactor* Status(grpc::CallbackServerContext* context, const v1::StatusRequest*,
                                   v1::StatusResponse* response) override;

 private:
  const std::function<ClusterStatus()> source_;
  const ApiKeys api_keys_;
};

}  // namespace lockstep
