#include "tests/kernels/simulated/gpu/simulated_backend.h"

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/block_sparse_kernels.h"
#include "kernels/cuda/block_sparse_limits.h"
#include "kernels/cuda/expert_kernels.h"
#include "kernels/cuda/key_block_kernels.h"
#include "kernels/cuda/latent_kernels.h"
#include "kernels/cuda/pooled_kernels.h"
#include "kernels/cuda/recurrent_kernels.h"
#include "kernels/cuda/stream_kernels.h"
#include "kernels/cuda/tensor_map.h"
#include "kernels/packed_layout.h"
#include "kernels/plan/attention_choice.h"
#include "kernels/plan/index_plan.h"
#include "kernels/plan/key_block_limits.h"
#include "kernels/plan/latent_plan.h"
#include "kernels/plan/pooled_plan.h"
#include "kernels/plan/scan_plan.h"
#include "tests/kernels/simulated/gpu/generic_products.h"

namespace lockstep {
namespace {

std::map<std::string_view, simulated::WorkCounts> work_of_ops;

struct WideRoute {
  RouteTokens op;
};

cudaError_t enqueue(const Queue& queue, const WideRoute& route) {
  return enqueue_wide(queue, route.op);
}

cudaError_t enqueue(const Queue& queue, const GroupChoices& op) {
  return enqueue_grouping(queue, op, plan_of(op.batch, queue.gpu).tile_rows);
}

class SimulatedBackend final : public Backend {
 public:
  explicit SimulatedBackend(const GpuFacts& gpu)
      : queue_{.gpu = gpu, .overlap = gpu.code != GpuCode::kSm80} {
    LS_CHECK(configure_attention() == cudaSuccess);
  }

  DeviceInfo device() const override {
    return {"simulated GPU", "simulated", kMemory, "simulated"};
  }

  BackendTraits traits() const override {
    return {.activations = DType::kBF16,
            .asynchronous = true,
            .attention_partial_bytes = 64 << 20,
            .block_tile = {kUnitRows, kUnitColumns}};
  }

  DType weight_type(DType stored) const override {
    return is_blocked(stored) ? stored : DType::kBF16;
  }

  Result<int64_t> free_bytes() const override { return kMemory; }

  Result<Buffer> allocate(int64_t bytes) override {
    return Buffer(simulated::allocate(bytes), simulated::release);
  }

  Result<Buffer> allocate_host(int64_t bytes) override { return allocate(bytes); }

  void copy(void* target, const void* source, int64_t bytes) override {
    queue([=] { simulated::copy(target, source, bytes); });
  }

  std::unique_ptr<Fence> fence() override { return std::make_unique<PassedFence>(); }

  Status prepare(std::span<const MatmulWorkload>, const KernelPolicy&) override { return {}; }

  Status supports(const AttentionShape& shape) const override {
    LS_TRY(choose_attention(shape, DType::kBF16, AttentionPhase::kDecode, queue_.gpu));
    return {};
  }

  Status supports_latent(const LatentShape& shape) const override {
    LS_TRY(check_latent_shape(shape, queue_.gpu));
    if (shape.index.heads > 0) LS_TRY(choose_index(shape.index, queue_.gpu));
    return {};
  }

  Status supports_recurrent(const RecurrentShape& shape) const override {
    return check_recurrent_shape(shape);
  }

  Status supports_block_sparse(const BlockSparseShape& shape) const override {
    return has_kernels(shape, queue_.gpu);
  }

  Status supports_key_blocks(const KeyBlockShape& shape) const override {
    return check_key_block_shape(shape);
  }

  Status supports_pooled(const PooledShape& shape) const override {
    return check_pooled_shape(shape, queue_.gpu);
  }

  Status supports_streams(const StreamShape& shape) const override {
    return has_kernels(shape, queue_.gpu);
  }

  int64_t scan_scratch_bytes(const RecurrentShape& shape, int tokens, int runs) const override {
    return scan_scratch_bytes_of(shape, tokens, runs);
  }

  // As in a graph, the ops keep the arguments that they were recorded with.
  Result<std::function<void()>> record(std::function<void()> work) override {
    std::vector<std::function<void()>> steps;
    recording_ = &steps;
    work();
    recording_ = nullptr;
    return [steps] {
      for (const auto& step : steps) step();
    };
  }

 private:
  static constexpr int64_t kMemory = int64_t{1} << 30;

  struct PassedFence final : Fence {
    void place() override {}

    Status wait() override {
      simulated::synchronize();
      return {};
    }
  };

  void queue(std::function<void()> step) {
    recording_ ? recording_->push_back(std::move(step)) : step();
  }

  template <class Op>
  void on_gpu(const Op& op, const char* name) {
    queue([this, op, name] {
      simulated::limit_shared_bytes(queue_.gpu.block_shared_bytes);
      if (enqueue(queue_, op) != cudaSuccess) check_failed(name, __FILE__, __LINE__);
      work_of_ops[name] += simulated::take_counts();
    });
  }

  // For ops with no activations. The simulated GPU's memory is the host's.
  template <class Op>
  void on_cpu(const Op& op) {
    queue([this, op] { cpu_->run(op); });
  }

  static void unsupported() { LS_CHECK(!"the simulated backend has one rank"); }

  void launch(const FillDummy& op) override { on_gpu(op, "FillDummy"); }
  void launch(const Quantize& op) override { on_gpu(op, "Quantize"); }
  void launch(const StoreBlocks& op) override { on_gpu(op, "StoreBlocks"); }
  void launch(const Embed& op) override { on_gpu(op, "Embed"); }
  void launch(const GatherRows& op) override { on_gpu(op, "GatherRows"); }
  void launch(const AddNorm& op) override { on_gpu(op, "AddNorm"); }
  void launch(const Matmul& op) override { on_gpu(op, "Matmul"); }
  void launch(const AddBias& op) override { on_gpu(op, "AddBias"); }
  void launch(const SwiGlu& op) override { on_gpu(op, "SwiGlu"); }
  void launch(const RopeCache& op) override { on_gpu(op, "RopeCache"); }
  void launch(const Attention& op) override { on_gpu(op, "Attention"); }
  void launch(const RopeAttention& op) override { on_gpu(op, "RopeAttention"); }
  void launch(const ExpertsUp& op) override { on_gpu(op, "ExpertsUp"); }
  void launch(const ExpertsDown& op) override { on_gpu(op, "ExpertsDown"); }
  void launch(const CombineExperts& op) override { on_gpu(op, "CombineExperts"); }
  void launch(const CacheLatents& op) override { on_gpu(op, "CacheLatents"); }
  void launch(const RotateHeads& op) override { on_gpu(op, "RotateHeads"); }
  void launch(const ScoreIndex& op) override { on_gpu(op, "ScoreIndex"); }
  void launch(const SelectTop& op) override { on_gpu(op, "SelectTop"); }
  void launch(const AbsorbQueries& op) override { on_gpu(op, "AbsorbQueries"); }
  void launch(const LatentAttention& op) override { on_gpu(op, "LatentAttention"); }
  void launch(const ExpandValues& op) override { on_gpu(op, "ExpandValues"); }
  void launch(const ScanChunks& op) override { on_gpu(op, "ScanChunks"); }
  void launch(const StepStates& op) override { on_gpu(op, "StepStates"); }
  void launch(const BlockSparseAttention& op) override { on_gpu(op, "BlockSparseAttention"); }
  void launch(const MergeSoftmax& op) override { on_gpu(op, "MergeSoftmax"); }
  void launch(const ChooseKeyBlocks& op) override { on_gpu(op, "ChooseKeyBlocks"); }
  void launch(const KeyBlockAttention& op) override { on_gpu(op, "KeyBlockAttention"); }
  void launch(const CacheWindow& op) override { on_gpu(op, "CacheWindow"); }
  void launch(const PoolRows& op) override { on_gpu(op, "PoolRows"); }
  void launch(const TurnHeads& op) override { on_gpu(op, "TurnHeads"); }
  void launch(const PooledAttention& op) override { on_gpu(op, "PooledAttention"); }
  void launch(const MixStreams& op) override { on_gpu(op, "MixStreams"); }
  void launch(const TallyTokens& op) override { on_cpu(op); }
  void launch(const AdjustLogits& op) override { on_cpu(op); }
  void launch(const Sample& op) override { on_cpu(op); }
  void launch(const Nominate& op) override { on_cpu(op); }
  void launch(const Elect& op) override { on_cpu(op); }
  void launch(const ChooseExperts& op) override { on_gpu(op, "ChooseExperts"); }
  void launch(const GroupChoices& op) override { on_gpu(op, "GroupChoices"); }
  void launch(const RouteTokens& op) override {
    fuses_wide(queue_, op) ? on_gpu(WideRoute{op}, "RouteTokens") : Backend::launch(op);
  }
  void launch(const CountRecords&) override { unsupported(); }
  void launch(const PackRecords&) override { unsupported(); }
  void launch(const AdmitRecords&) override { unsupported(); }
  void launch(const PackOutputs&) override { unsupported(); }
  void launch(const JoinSlices&) override { unsupported(); }

  Queue queue_;
  std::unique_ptr<Backend> cpu_ = open_cpu_backend();
  std::vector<std::function<void()>>* recording_ = nullptr;
};

}  // namespace

cudaError_t encode_tensor_map(CUtensorMap* map, const void* data, int element_bytes,
                              std::initializer_list<MapDimension> dimensions, int swizzle_bytes) {
  if (dimensions.size() != 4 || swizzle_bytes != 128) return cudaErrorNotSupported;
  map->data = static_cast<const char*>(data);
  for (int i = 0; const MapDimension& dimension : dimensions) {
    map->sizes[i] = dimension.size;
    map->stride_bytes[i] = i == 0 ? element_bytes : dimension.stride_bytes;
    map->box[i++] = dimension.box;
  }
  return cudaSuccess;
}

std::unique_ptr<Backend> open_simulated_backend(const GpuFacts& gpu) {
  return std::make_unique<SimulatedBackend>(gpu);
}

const std::map<std::string_view, simulated::WorkCounts>& simulated_work() { return work_of_ops; }

}  // namespace lockstep
