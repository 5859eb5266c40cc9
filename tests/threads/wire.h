#pragma once

#include <thread>

#include "coordinator/rpc/cluster_dispatcher.h"
#include "system/mailbox.h"
#include "worker/rpc/member_driver.h"

namespace lockstep {

// A worker's stream without gRPC, whose locks ThreadSanitizer cannot see. As there, each direction
// has a thread. Destroying it breaks the stream.
class Wire final : WorkerLink, CoordinatorLink {
 public:
  Wire(ClusterDispatcher& dispatcher, MemberDriver& member) {
    const WorkerId worker = dispatcher.connect(*this);
    member.connect(*this);
    upward_ = std::jthread([this, &dispatcher, worker] {
      while (auto messages = up_.take(kForever)) dispatcher.receive(worker, std::move(*messages));
      dispatcher.disconnect(worker);
    });
    downward_ = std::jthread([this, &member] {
      while (auto messages = down_.take(kForever)) member.receive(std::move(*messages));
      member.disconnect();
    });
  }

  ~Wire() override { close(); }

 private:
  static constexpr std::chrono::hours kForever{1};

  void send(WorkerMessage message) override { up_.post(std::move(message)); }
  void send(CoordinatorMessage message) override { down_.post(std::move(message)); }

  void close() override {
    up_.close();
    down_.close();
  }

  Mailbox<WorkerMessage> up_;
  Mailbox<CoordinatorMessage> down_;
  std::jthread upward_;
  std::jthread downward_;
};

}  // namespace lockstep
