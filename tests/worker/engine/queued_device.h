#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "kernels/backend.h"
#include "kernels/block_sparse_ops.h"
#include "kernels/key_block_ops.h"
#include "kernels/pooled_ops.h"
#include "kernels/stream_ops.h"
#include "worker/comm/communicator.h"

namespace lockstep {

// The CPU, behaving as a GPU does: work runs later, on another thread, and a graph replays the very
// ops that it recorded. So tests reach graphs and overlapping steps without a GPU.
class QueuedBackend final : public Backend {
 public:
  explicit QueuedBackend(Backend& cpu) : cpu_(cpu), thread_([this] { work(); }) {}
  ~QueuedBackend() override;

  void queue(std::function<void()> job);
  int replays() const { return replays_; }

  DeviceInfo device() const override { return cpu_.device(); }
  BackendTraits traits() const override;
  DType weight_type(DType stored) const override { return cpu_.weight_type(stored); }
  Result<int64_t> free_bytes() const override { return cpu_.free_bytes(); }
  Result<Buffer> allocate(int64_t bytes) override { return cpu_.allocate(bytes); }
  Result<Buffer> allocate_host(int64_t bytes) override { return cpu_.allocate_host(bytes); }
  void copy(void* target, const void* source, int64_t bytes) override;
  std::unique_ptr<Fence> fence() override;
  Status prepare(std::span<const MatmulWorkload> matmuls, const KernelPolicy& policy) override {
    return cpu_.prepare(matmuls, policy);
  }
  Status supports(const AttentionShape& shape) const override { return cpu_.supports(shape); }
  int64_t scan_scratch_bytes(const RecurrentShape& shape, int tokens, int runs) const override {
    return cpu_.scan_scratch_bytes(shape, tokens, runs);
  }
  Result<std::function<void()>> record(std::function<void()> queue_work) override;

 private:
  class QueueFence;

  void work();
  void later(const auto& op) {
    queue([this, op] { cpu_.run(op); });
  }

  void launch(const FillDummy& op) override { later(op); }
  void launch(const Quantize& op) override { later(op); }
  void launch(const StoreBlocks& op) override { later(op); }
  void launch(const Embed& op) override { later(op); }
  void launch(const GatherRows& op) override { later(op); }
  void launch(const AddNorm& op) override { later(op); }
  void launch(const Matmul& op) override { later(op); }
  void launch(const AddBias& op) override { later(op); }
  void launch(const SwiGlu& op) override { later(op); }
  void launch(const RopeCache& op) override { later(op); }
  void launch(const Attention& op) override { later(op); }
  void launch(const TallyTokens& op) override { later(op); }
  void launch(const AdjustLogits& op) override { later(op); }
  void launch(const Sample& op) override { later(op); }
  void launch(const Nominate& op) override { later(op); }
  void launch(const Elect& op) override { later(op); }
  void launch(const ChooseExperts& op) override { later(op); }
  void launch(const GroupChoices& op) override { later(op); }
  void launch(const ExpertsUp& op) override { later(op); }
  void launch(const ExpertsDown& op) override { later(op); }
  void launch(const CombineExperts& op) override { later(op); }
  void launch(const CountRecords& op) override { later(op); }
  void launch(const PackRecords& op) override { later(op); }
  void launch(const AdmitRecords& op) override { later(op); }
  void launch(const PackOutputs& op) override { later(op); }
  void launch(const JoinSlices& op) override { later(op); }
  void launch(const CacheLatents& op) override { later(op); }
  void launch(const RotateHeads& op) override { later(op); }
  void launch(const ScoreIndex& op) override { later(op); }
  void launch(const SelectTop& op) override { later(op); }
  void launch(const AbsorbQueries& op) override { later(op); }
  void launch(const LatentAttention& op) override { later(op); }
  void launch(const ExpandValues& op) override { later(op); }
  void launch(const ScanChunks& op) override { later(op); }
  void launch(const StepStates& op) override { later(op); }
  void launch(const BlockSparseAttention& op) override { later(op); }
  void launch(const MergeSoftmax& op) override { later(op); }
  void launch(const ChooseKeyBlocks& op) override { later(op); }
  void launch(const KeyBlockAttention& op) override { later(op); }
  void launch(const CacheWindow& op) override { later(op); }
  void launch(const PoolRows& op) override { later(op); }
  void launch(const TurnHeads& op) override { later(op); }
  void launch(const PooledAttention& op) override { later(op); }
  void launch(const MixStreams& op) override { later(op); }

  Backend& cpu_;
  std::vector<std::function<void()>>* recording_ = nullptr;
  int replays_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  int64_t queued_ = 0;
  int64_t done_ = 0;
  int64_t awaited_ = 0;
  bool closing_ = false;
  std::jthread thread_;
};

// Exchanges on the host, in that backend's queue, where a graph can hold them.
class QueuedCommunicator final : public Communicator {
 public:
  QueuedCommunicator(QueuedBackend& backend, Communicator& host) : backend_(backend), host_(host) {}

  Shard shard() const override { return host_.shard(); }
  void all_gather(Tensor x, std::span<const Range> columns) override;
  void all_reduce(Tensor x) override;
  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override;
  bool capturable() const override { return true; }
  void abort() override { host_.abort(); }
  Status health() override { return host_.health(); }

 private:
  QueuedBackend& backend_;
  Communicator& host_;
};

}  // namespace lockstep
