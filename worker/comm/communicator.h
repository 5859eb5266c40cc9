#pragma once

#include <cstddef>
#include <span>

#include "base/engine.h"
#include "base/error.h"
#include "base/range.h"
#include "kernels/tensor.h"
#include "worker/comm/transfer.h"

namespace lockstep {

// The ranks of one replica, exchanging a backend's memory. Exchanges are queued in order with the
// backend's ops, from the thread that uses the backend, and every rank makes the same collective
// calls in the same order. Any size may be zero.
//
// After a failure or an abort, exchanges end at once and leave their outputs undefined. So ask
// health() after waiting for the backend, before trusting a result.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual Shard shard() const = 0;

  // Rank r has computed columns[r] of `x`. Afterwards every rank holds all of them.
  virtual void all_gather(Tensor x, std::span<const Range> columns) = 0;

  // Replaces `x` with its sum over the ranks, the same bits on each.
  virtual void all_reduce(Tensor x) = 0;

  // Hands off several buffers at once. It involves only the ranks that it names, which may include
  // this one. Between two ranks, sends match receives in order and have the same sizes.
  virtual void exchange(std::span<const Send> sends, std::span<const Receive> receives) = 0;

  // As exchange(), with at most one message each way between two ranks, whose true size only the
  // sender's device knows. A receive has the size of its send's room, and what is not filled may
  // end up holding anything. A transport that cannot leave that part out sends it too.
  virtual void exchange_partial(std::span<const PartialSend> sends,
                                std::span<const Receive> receives) {
    exchange(whole_sends(sends), receives);
  }

  // Bytes sent[r] of `source` go to rank r, and rank r's arrive in bytes received[r] of `target`.
  void all_to_all(const std::byte* source, std::span<const Range> sent, std::byte* target,
                  std::span<const Range> received);

  // Whether Backend::record() can hold an exchange.
  virtual bool capturable() const = 0;

  // Ends every wait, on the host and on the device, now and later. Any thread may call it.
  virtual void abort() = 0;

  virtual Status health() = 0;
};

}  // namespace lockstep
