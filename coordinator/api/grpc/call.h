#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <memory>
#include <unordered_set>

#include "coordinator/api/generate/task_pool.h"
#include "coordinator/api/grpc/rpc_server.h"

namespace lockstep {

// A server's open calls. To gRPC each is a stream of bytes in both directions, whatever its method.
// Otherwise gRPC would wait without end for the request, and hold all of it before we saw the key.
class RpcCalls {
 public:
  using Reactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

  RpcCalls(ApiKeys api_keys, const RpcLimits& limits);
  // gRPC must be done with every call.
  ~RpcCalls();

  // `method` must outlive this. The reactor frees itself.
  Reactor* open(grpc::CallbackServerContext& context, const RpcMethod& method);

  void check_time();

 private:
  class Call;

  const ApiKeys api_keys_;
  const RpcLimits limits_;
  // Every event of every call hops to this one thread, which owns what follows. So nothing needs a
  // lock, and the cluster's threads never serialise or send. Shared, since a wake may come late.
  const std::shared_ptr<TaskPool> relay_ = std::make_shared<TaskPool>(1);
  std::unordered_set<Call*> open_;
  int keyed_ = 0;  // those of `open_` that count towards the limit
};

}  // namespace lockstep
