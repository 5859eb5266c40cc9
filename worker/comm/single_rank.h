#pragma once

#include "kernels/backend.h"
#include "worker/comm/communicator.h"

namespace lockstep {

// One device is a group of one.
class SingleRank final : public Communicator {
 public:
  explicit SingleRank(Backend& backend) : backend_(backend) {}

  Shard shard() const override { return {}; }
  void all_gather(Tensor, std::span<const Range>) override {}
  void all_reduce(Tensor) override {}

  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    LS_CHECK(sends.size() == receives.size());
    for (size_t i = 0; i < sends.size(); ++i) {
      LS_CHECK(sends[i].bytes == receives[i].bytes);
      if (sends[i].bytes > 0) backend_.copy(receives[i].data, sends[i].data, sends[i].bytes);
    }
  }

  bool capturable() const override { return true; }
  void abort() override {}
  Status health() override { return {}; }

 private:
  Backend& backend_;
};

}  // namespace lockstep
