#pragma once

#include <ucp/api/ucp.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "worker/comm/transfer.h"

namespace lockstep::ucx {

using Tag = uint64_t;

// A send or a receive that UCX has been asked for.
struct Operation {
  int peer = 0;
  void* request = nullptr;                // null once it has ended
  std::optional<int64_t> expected_bytes;  // of a receive
};

// One UCP worker and its endpoints, used by one thread at a time. Nothing here waits for a peer.
// Destroying it abandons every operation, after which UCX touches none of their buffers.
class Port {
 public:
  static Result<std::unique_ptr<Port>> open();
  ~Port();
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;

  const std::string& address() const { return address_; }

  // Needed before sending to the peer, but not for receiving from it.
  Status connect(int peer, std::string_view address);
  // Fails once UCX has noticed that the peer is gone, which it may never do.
  Status reachable(int peer) const;

  Result<Operation> start(const Send& send, Tag tag);
  Result<Operation> start(const Receive& receive, Tag tag);
  // The size of the next message with this tag, if it has begun to arrive.
  std::optional<int64_t> probe(Tag tag);
  Result<bool> ended(Operation& operation);

  // False if there was nothing to do.
  bool progress();
  // Sleeps until there may be something to do or `wake` is readable, for a time that grows with
  // how long the caller has been `idle`.
  void sleep(int wake, std::chrono::nanoseconds idle);

 private:
  struct Peer {
    ucp_ep_h endpoint = nullptr;
    ucs_status_t status = UCS_OK;
  };

  Port() = default;
  Status create_context();
  Status create_worker();
  Result<Operation> track(ucs_status_ptr_t request, Operation operation);
  void abandon();

  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  int events_ = -1;  // the worker's own descriptor
  std::string address_;
  std::map<int, Peer> peers_;  // UCX holds pointers to them
  std::vector<void*> requests_;
};

}  // namespace lockstep::ucx
