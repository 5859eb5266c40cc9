#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "worker/comm/communicator.h"
#include "worker/comm/mesh.h"

namespace lockstep::ucx {

// Collectives on host memory. They have ended by the time that they return.
class HostCommunicator final : public Communicator {
 public:
  // Tensors go in pieces of `piece_bytes`, which is the same on every rank.
  HostCommunicator(Mesh& mesh, int64_t piece_bytes);

  Shard shard() const override { return shard_; }
  void all_gather(Tensor x, std::span<const Range> columns) override;
  // Sums in rank order in float32, and rounds once.
  void all_reduce(Tensor x) override;
  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override;
  void exchange_partial(std::span<const PartialSend> sends,
                        std::span<const Receive> receives) override;
  bool capturable() const override { return true; }
  void abort() override;
  Status health() override;

  struct Transfers {
    std::vector<Send> sends;
    std::vector<Receive> receives;
  };

  // Tells each peer how much of its message is filled, and returns just those parts; after a
  // failure, none. It reads only the counts, so the messages may be in any memory.
  Transfers trim(std::span<const PartialSend> sends, std::span<const Receive> receives);

  // The first failure is the one that health() reports.
  void note(Status status);

 private:
  void gather_tile(Tensor tile, std::span<const Range> columns);
  void reduce_packed(Tensor values);
  void sum_terms(Tensor out) const;

  Mesh& mesh_;
  const Shard shard_;
  const int64_t piece_bytes_;
  std::vector<std::byte> packed_;  // one piece
  std::vector<std::byte> terms_;   // each rank's term of this rank's share of a sum
  std::atomic<bool> aborted_ = false;
  std::mutex mutex_;
  Status health_;
};

}  // namespace lockstep::ucx
