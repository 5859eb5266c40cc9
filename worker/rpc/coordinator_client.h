#pragma once

#include <condition_variable>
#include <mutex>
#include <string>

#include "base/error.h"
#include "system/host_port.h"
#include "worker/rpc/member.h"

namespace grpc {
class ClientContext;
}  // namespace grpc

namespace lockstep {

// Keeps a member joined to its coordinator, however often that is absent or restarts.
class CoordinatorClient {
 public:
  // `member` must outlive this.
  CoordinatorClient(HostPort coordinator, std::string token, Member& member);

  // Returns when the member is dismissed, is refused, has failed or has left.
  Status run();

  // Thread-safe. Makes run() return once the member's requests have ended.
  void leave();

 private:
  struct StreamEnd {
    bool joined = false;
    Error reason;
  };

  StreamEnd run_stream();
  void watch(grpc::ClientContext* context);

  const HostPort coordinator_;
  const std::string token_;
  Member& member_;

  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopped_ = false;
  grpc::ClientContext* context_ = nullptr;  // of the stream that is open or being opened
};

}  // namespace lockstep
