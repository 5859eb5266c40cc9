#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/engine.h"
#include "base/error.h"
#include "worker/comm/transfer.h"

namespace lockstep {

// Messages in host memory between the ranks of one replica, for one epoch: what transports need to
// find each other, and then step plans. One thread uses it, and calls block without spinning for
// long. They have no deadline of their own: a dead or stopped peer is noticed by heartbeats, which
// lead to abort(). After a failure every call fails.
class Mesh {
 public:
  virtual ~Mesh() = default;

  // Opaque bytes with which other ranks reach this one. They travel through the coordinator.
  virtual std::string address() const = 0;

  // Returns once every rank has been heard from. `addresses` has one per rank. If it is aborted,
  // the error names the ranks that were not.
  virtual Status connect(int rank, std::span<const std::string> addresses) = 0;

  virtual Shard shard() const = 0;

  // The number by which logs and errors name one of its ranks.
  virtual int replica_rank(int rank) const { return rank; }

  // As Communicator::exchange().
  virtual Status exchange(std::span<const Send> sends, std::span<const Receive> receives) = 0;

  // Messages of any size, in order between two ranks and independent of exchange(). send() keeps a
  // copy and need not wait for the receiver.
  virtual Status send(int peer, std::string_view message) = 0;
  virtual Result<std::string> receive(int peer) = 0;

  // Any thread may call it.
  virtual void abort() = 0;

  // Every rank's message, by rank. It is also a barrier.
  Result<std::vector<std::string>> gather_all(std::string_view mine);
};

}  // namespace lockstep
