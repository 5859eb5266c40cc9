#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "base/engine.h"
#include "base/error.h"
#include "kernels/dispatch_ops.h"
#include "kernels/expert_ops.h"
#include "kernels/latent_ops.h"
#include "kernels/ops.h"
#include "kernels/plan/workload.h"
#include "kernels/recurrent_ops.h"
#include "kernels/rule_ops.h"

namespace lockstep {

// Few callers need these, so their headers are left to them.
// block_sparse_ops.h
struct BlockSparseShape;
struct BlockSparseAttention;
struct MergeSoftmax;
// key_block_ops.h
struct KeyBlockShape;
struct ChooseKeyBlocks;
struct KeyBlockAttention;
// pooled_ops.h
struct PooledShape;
struct CacheWindow;
struct PoolRows;
struct TurnHeads;
struct PooledAttention;
// stream_ops.h
struct StreamShape;
struct MixStreams;

// Memory aligned to 256 bytes. It must not outlive its backend.
using Buffer = std::unique_ptr<std::byte, void (*)(std::byte*)>;

struct BackendTraits {
  DType activations = DType::kF32;
  // Work is queued and runs later, so overlapping steps and replaying graphs both pay.
  bool asynchronous = false;
  // What plan_attention() should be given room for, and the size of an OpScratch; 0 if the backend
  // has no use for either.
  int64_t attention_partial_bytes = 0;
  // A blocked weight takes the memory of whole tiles of this size, and its stride is whole tiles.
  struct {
    int rows = 1;
    int columns = 1;
  } block_tile;
};

// A point in a backend's queue.
class Fence {
 public:
  virtual ~Fence() = default;
  // Moves the fence to the end of the queue.
  virtual void place() = 0;
  // Waits for the work before it. Reports the device's first failure, now and ever after.
  virtual Status wait() = 0;
};

// One device and one in-order queue of work, used by one thread at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual DeviceInfo device() const = 0;
  virtual BackendTraits traits() const = 0;
  // The type in which weights that a checkpoint stores as `stored` are held.
  virtual DType weight_type(DType stored) const = 0;
  virtual Result<int64_t> free_bytes() const = 0;

  virtual Result<Buffer> allocate(int64_t bytes) = 0;
  // Host memory that copy() can use without blocking.
  virtual Result<Buffer> allocate_host(int64_t bytes) = 0;
  // Queues a copy between any two places. Both must stay as they are until a later fence.
  virtual void copy(void* target, const void* source, int64_t bytes) = 0;
  virtual std::unique_ptr<Fence> fence() = 0;

  // Start-up work for all of a model's matmuls. It may use much memory for a moment. Under exact
  // numerics, matmuls of other shapes give the same bits, perhaps more slowly.
  virtual Status prepare(std::span<const MatmulWorkload> matmuls, const KernelPolicy& policy) = 0;
  // Device memory that the backend holds for its own kernels. It is settled by prepare().
  virtual int64_t workspace_bytes() const { return 0; }
  // Refuses, by name, a geometry that the backend has no kernel for.
  virtual Status supports(const AttentionShape& shape) const = 0;
  // Likewise, where the KV cache does not have the activation type.
  virtual Status supports_cache(const AttentionShape& shape, DType) const {
    return supports(shape);
  }

  // Likewise, for experts whose matrices have rows of `inputs`.
  virtual Status supports_expert_inputs(int /*inputs*/) const { return {}; }
  // Likewise, for latent attention and its indexer.
  virtual Status supports_latent(const LatentShape&) const { return {}; }
  // Likewise, for a recurrent layer.
  virtual Status supports_recurrent(const RecurrentShape&) const { return {}; }
  // Likewise, for BlockSparseAttention.
  virtual Status supports_block_sparse(const BlockSparseShape&) const { return {}; }
  // Likewise, for attention over chosen blocks of a paged cache, and its indexer.
  virtual Status supports_key_blocks(const KeyBlockShape&) const { return {}; }
  // Likewise, for attention over a window and pooled rows, and its indexer.
  virtual Status supports_pooled(const PooledShape&) const { return {}; }
  // Likewise, for residual streams.
  virtual Status supports_streams(const StreamShape&) const { return {}; }
  // What ScanChunks needs for so many tokens in so many runs, or for fewer, in any type.
  virtual int64_t scan_scratch_bytes(const RecurrentShape&, int /*tokens*/, int /*runs*/) const {
    return 0;
  }

  // Returns a function that queues what `work` queues. Neither needs to run `work` itself again,
  // so it must queue the same ops every time, and whatever it refers to must outlive the result.
  virtual Result<std::function<void()>> record(std::function<void()> work) = 0;

  // Checks an op's shapes, and queues it. Ops neither allocate nor wait.
  template <class Op>
  void run(const Op& op) {
    if (has_work(op, traits().activations)) launch(op);
  }

  Status finish() {
    const std::unique_ptr<Fence> end = fence();
    end->place();
    return end->wait();
  }

 private:
  // Aborts on mismatched shapes or types. False if there are no rows.
  static bool has_work(const FillDummy& op, DType activations);
  static bool has_work(const Quantize& op, DType activations);
  static bool has_work(const StoreBlocks& op, DType activations);
  static bool has_work(const Embed& op, DType activations);
  static bool has_work(const GatherRows& op, DType activations);
  static bool has_work(const AddNorm& op, DType activations);
  static bool has_work(const Matmul& op, DType activations);
  static bool has_work(const GatedMatmul& op, DType activations);
  static bool has_work(const NominatingMatmul& op, DType activations);
  static bool has_work(const AddBias& op, DType activations);
  static bool has_work(const SwiGlu& op, DType activations);
  static bool has_work(const RopeCache& op, DType activations);
  static bool has_work(const Attention& op, DType activations);
  static bool has_work(const RopeAttention& op, DType activations);
  static bool has_work(const TallyTokens& op, DType activations);
  static bool has_work(const AdjustLogits& op, DType activations);
  static bool has_work(const Sample& op, DType activations);
  static bool has_work(const Nominate& op, DType activations);
  static bool has_work(const Elect& op, DType activations);
  static bool has_work(const ChooseExperts& op, DType activations);
  static bool has_work(const GroupChoices& op, DType activations);
  static bool has_work(const RouteTokens& op, DType activations);
  static bool has_work(const ExpertsUp& op, DType activations);
  static bool has_work(const ExpertsDown& op, DType activations);
  static bool has_work(const CombineExperts& op, DType activations);
  static bool has_work(const CombineNorm& op, DType activations);
  static bool has_work(const CountRecords& op, DType activations);
  static bool has_work(const PackRecords& op, DType activations);
  static bool has_work(const AdmitRecords& op, DType activations);
  static bool has_work(const PackOutputs& op, DType activations);
  static bool has_work(const JoinSlices& op, DType activations);
  static bool has_work(const CacheLatents& op, DType activations);
  static bool has_work(const RotateHeads& op, DType activations);
  static bool has_work(const ScoreIndex& op, DType activations);
  static bool has_work(const SelectTop& op, DType activations);
  static bool has_work(const AbsorbQueries& op, DType activations);
  static bool has_work(const LatentAttention& op, DType activations);
  static bool has_work(const ExpandValues& op, DType activations);
  static bool has_work(const ScanChunks& op, DType activations);
  static bool has_work(const StepStates& op, DType activations);
  static bool has_work(const BlockSparseAttention& op, DType activations);
  static bool has_work(const MergeSoftmax& op, DType activations);
  static bool has_work(const ChooseKeyBlocks& op, DType activations);
  static bool has_work(const KeyBlockAttention& op, DType activations);
  static bool has_work(const CacheWindow& op, DType activations);
  static bool has_work(const PoolRows& op, DType activations);
  static bool has_work(const TurnHeads& op, DType activations);
  static bool has_work(const PooledAttention& op, DType activations);
  static bool has_work(const MixStreams& op, DType activations);

  virtual void launch(const FillDummy& op) = 0;
  virtual void launch(const Quantize& op) = 0;
  virtual void launch(const StoreBlocks& op) = 0;
  virtual void launch(const Embed& op) = 0;
  virtual void launch(const GatherRows& op) = 0;
  virtual void launch(const AddNorm& op) = 0;
  virtual void launch(const Matmul& op) = 0;
  virtual void launch(const AddBias& op) = 0;
  virtual void launch(const SwiGlu& op) = 0;
  virtual void launch(const RopeCache& op) = 0;
  virtual void launch(const Attention& op) = 0;
  virtual void launch(const TallyTokens& op) = 0;
  virtual void launch(const AdjustLogits& op) = 0;
  virtual void launch(const Sample& op) = 0;
  virtual void launch(const Nominate& op) = 0;
  virtual void launch(const Elect& op) = 0;
  virtual void launch(const ChooseExperts& op) = 0;
  virtual void launch(const GroupChoices& op) = 0;
  virtual void launch(const ExpertsUp& op) = 0;
  virtual void launch(const ExpertsDown& op) = 0;
  virtual void launch(const CombineExperts& op) = 0;
  virtual void launch(const CountRecords& op) = 0;
  virtual void launch(const PackRecords& op) = 0;
  virtual void launch(const AdmitRecords& op) = 0;
  virtual void launch(const PackOutputs& op) = 0;
  virtual void launch(const JoinSlices& op) = 0;
  virtual void launch(const CacheLatents& op) = 0;
  virtual void launch(const RotateHeads& op) = 0;
  virtual void launch(const ScoreIndex& op) = 0;
  virtual void launch(const SelectTop& op) = 0;
  virtual void launch(const AbsorbQueries& op) = 0;
  virtual void launch(const LatentAttention& op) = 0;
  virtual void launch(const ExpandValues& op) = 0;
  virtual void launch(const ScanChunks& op) = 0;
  virtual void launch(const StepStates& op) = 0;
  virtual void launch(const BlockSparseAttention& op) = 0;
  virtual void launch(const MergeSoftmax& op) = 0;
  virtual void launch(const ChooseKeyBlocks& op) = 0;
  virtual void launch(const KeyBlockAttention& op) = 0;
  virtual void launch(const CacheWindow& op) = 0;
  virtual void launch(const PoolRows& op) = 0;
  virtual void launch(const TurnHeads& op) = 0;
  virtual void launch(const PooledAttention& op) = 0;
  virtual void launch(const MixStreams& op) = 0;

 protected:
  // Unless a backend fuses them, these run as their parts.
  virtual void launch(const GatedMatmul& op);
  virtual void launch(const NominatingMatmul& op);
  virtual void launch(const RopeAttention& op);
  virtual void launch(const RouteTokens& op);
  virtual void launch(const CombineNorm& op);
};

}  // namespace lockstep
