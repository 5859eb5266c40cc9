#pragma once

#include <span>

#include "base/engine.h"
#include "base/range.h"
#include "kernels/tensor.h"

namespace lockstep {

// The ranks of one replica. Exchanges are queued in order with the backend's ops.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual Shard shard() const = 0;

  // Rank r has computed columns[r] of `x`. Afterwards every rank holds all of them.
  virtual void all_gather(Tensor x, std::span<const Range> columns) = 0;

  // Whether Backend::record() can hold an exchange.
  virtual bool capturable() const = 0;
};

// One device is a group of one.
class SingleRank final : public Communicator {
 public:
  Shard shard() const override { return {}; }
  void all_gather(Tensor, std::span<const Range>) override {}
  bool capturable() const override { return true; }
};

}  // namespace lockstep
