#include "kernels/cuda/cuda_backend.h"

#include "kernels/cuda/block_sparse_kernels.h"
#include "kernels/cuda/block_sparse_limits.h"
#include "kernels/cuda/cuda_planner.h"
#include "kernels/cuda/dispatch_kernels.h"
#include "kernels/cuda/expert_kernels.h"
#include "kernels/cuda/key_block_kernels.h"
#include "kernels/cuda/latent_kernels.h"
#include "kernels/cuda/matmul_launcher.h"
#include "kernels/cuda/memory.h"
#include "kernels/cuda/open_queue.h"
#include "kernels/cuda/pooled_kernels.h"
#include "kernels/cuda/recurrent_kernels.h"
#include "kernels/cuda/rule_kernels.h"
#include "kernels/cuda/stream_kernels.h"
#include "kernels/packed_layout.h"
#include "kernels/plan/attention_choice.h"
#include "kernels/plan/index_plan.h"
#include "kernels/plan/key_block_limits.h"
#include "kernels/plan/latent_plan.h"
#include "kernels/plan/pooled_plan.h"
#include "kernels/plan/scan_plan.h"
#include "system/cache_file.h"

namespace lockstep {
namespace {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(OpenQueue opened)
      : opened_(std::move(opened)),
        queue_(opened_.queue),
        matmuls_(queue_, opened_.device.name, cache_folder()) {}

  ~CudaBackend() override { cudaStreamSynchronize(stream()); }

  const OpenQueue& opened() const { return opened_; }
  MatmulPlanner planner() const { return matmuls_.planner(); }

  DeviceInfo device() const override { return opened_.device; }

  BackendTraits traits() const override {
    return {.activations = DType::kBF16,
            .asynchronous = true,
            .attention_partial_bytes = 64 << 20,
            .block_tile = {kUnitRows, kUnitColumns}};
  }

  DType weight_type(DType stored) const override {
    return is_blocked(stored) ? stored : DType::kBF16;
  }

  Result<int64_t> free_bytes() const override {
    bind();
    size_t free = 0;
    size_t total = 0;
    LS_TRY(checked(cudaMemGetInfo(&free, &total), "to report free memory"));
    return static_cast<int64_t>(free);
  }

  Result<Buffer> allocate(int64_t bytes) override {
    bind();
    return allocate_on_device(bytes);
  }

  Result<Buffer> allocate_host(int64_t bytes) override {
    bind();
    return allocate_pinned(bytes);
  }

  void copy(void* target, const void* source, int64_t bytes) override {
    note(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream()), "to copy");
  }

  std::unique_ptr<Fence> fence() override { return std::make_unique<EventFence>(*this); }

  Status prepare(std::span<const MatmulWorkload> matmuls, const KernelPolicy& policy) override {
    bind();
    return matmuls_.prepare(matmuls, policy);
  }

  int64_t workspace_bytes() const override { return matmuls_.workspace_bytes(); }

  Status supports(const AttentionShape& shape) const override {
    return supports_cache(shape, DType::kBF16);
  }

  Status supports_cache(const AttentionShape& shape, DType cache) const override {
    for (const AttentionPhase phase : {AttentionPhase::kPrefill, AttentionPhase::kDecode}) {
      LS_TRY(choose_attention(shape, cache, phase, queue_.gpu));
    }
    return {};
  }

  Status supports_expert_inputs(int inputs) const override {
    if (inputs % kExpertInputStep == 0) return {};
    return invalid(
        "on a GPU, the hidden size and the experts' width must be multiples of {}, and one is {}",
        kExpertInputStep, inputs);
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

  Result<std::function<void()>> record(std::function<void()> work) override {
    LS_TRY(
        checked(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal), "to record"));
    phase_ = Phase::kDecode;
    work();
    phase_ = Phase::kPrefill;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t instance = nullptr;
    note(cudaStreamEndCapture(stream(), &graph), "to record a graph");
    if (health_) note(cudaGraphInstantiate(&instance, graph, 0), "to build a graph");
    if (graph) cudaGraphDestroy(graph);
    LS_TRY(health_);
    const std::shared_ptr<CUgraphExec_st> owned(instance, cudaGraphExecDestroy);
    LS_TRY(checked(cudaGraphUpload(instance, stream()), "to upload a graph"));
    return [this, owned] { note(cudaGraphLaunch(owned.get(), stream()), "to launch a graph"); };
  }

 private:
  class EventFence final : public Fence {
   public:
    // Sleeping costs no throughput, as the next step is already queued, and frees a core.
    explicit EventFence(CudaBackend& backend) : backend_(backend) {
      backend.bind();
      backend.note(
          cudaEventCreateWithFlags(&event_, cudaEventBlockingSync | cudaEventDisableTiming),
          "to create an event");
    }

    ~EventFence() override { cudaEventDestroy(event_); }

    void place() override {
      backend_.note(cudaEventRecord(event_, backend_.stream()), "to record an event");
    }

    Status wait() override {
      backend_.note(cudaEventSynchronize(event_), "while running");
      return backend_.health_;
    }

   private:
    CudaBackend& backend_;
    cudaEvent_t event_ = nullptr;
  };

  // The current device belongs to the thread, and the backend may move between threads.
  void bind() const { cudaSetDevice(opened_.index); }

  cudaStream_t stream() const {
    bind();
    return queue_.stream;
  }

  void note(cudaError_t error, std::string_view doing) {
    if (error != cudaSuccess && health_) health_ = checked(error, doing);
  }

  template <class Op>
  void submit(const Op& op, std::string_view doing) {
    bind();
    note(enqueue(queue_, op), doing);
  }

  void multiply(const MatmulTask& task) {
    bind();
    Status status = matmuls_.enqueue(task, phase_);
    if (!status && health_) health_ = std::move(status);
  }

  template <class Op>
  void multiply_experts(const Op& op) {
    bind();
    const ExpertPlan plan = plan_of(op.batch, queue_.gpu);
    note(plan.kernel == ExpertKernel::kVector ? enqueue_vector(queue_, op, plan.tile_rows)
                                              : enqueue_grouped(queue_, op, plan.tile_rows),
         "to launch the experts' matmul");
  }

  void launch(const FillDummy& op) override { submit(op, "to launch FillDummy"); }
  void launch(const Quantize& op) override { submit(op, "to launch Quantize"); }
  void launch(const StoreBlocks& op) override { submit(op, "to launch StoreBlocks"); }
  void launch(const Embed& op) override { submit(op, "to launch Embed"); }
  void launch(const GatherRows& op) override { submit(op, "to launch GatherRows"); }
  void launch(const AddNorm& op) override { submit(op, "to launch AddNorm"); }
  void launch(const AddBias& op) override { submit(op, "to launch AddBias"); }
  void launch(const SwiGlu& op) override { submit(op, "to launch SwiGlu"); }
  void launch(const RopeCache& op) override { submit(op, "to launch RopeCache"); }
  void launch(const Attention& op) override { submit(op, "to launch Attention"); }
  void launch(const RopeAttention& op) override { submit(op, "to launch RopeAttention"); }
  void launch(const TallyTokens& op) override { submit(op, "to launch TallyTokens"); }
  void launch(const AdjustLogits& op) override { submit(op, "to launch AdjustLogits"); }
  void launch(const Sample& op) override { submit(op, "to launch Sample"); }
  void launch(const Nominate& op) override { submit(op, "to launch Nominate"); }
  void launch(const Elect& op) override { submit(op, "to launch Elect"); }
  void launch(const CountRecords& op) override { submit(op, "to launch CountRecords"); }
  void launch(const PackRecords& op) override { submit(op, "to launch PackRecords"); }
  void launch(const AdmitRecords& op) override { submit(op, "to launch AdmitRecords"); }
  void launch(const PackOutputs& op) override { submit(op, "to launch PackOutputs"); }
  void launch(const JoinSlices& op) override { submit(op, "to launch JoinSlices"); }
  void launch(const Matmul& op) override { multiply({op}); }
  void launch(const GatedMatmul& op) override {
    multiply({op.product, Epilogue::kSwiGlu, op.out, 0, nullptr, op.gating});
  }
  void launch(const NominatingMatmul& op) override {
    multiply({op.product, Epilogue::kNominate, op.out, op.first_id});
  }
  void launch(const ChooseExperts& op) override { submit(op, "to launch ChooseExperts"); }
  void launch(const GroupChoices& op) override {
    bind();
    note(enqueue_grouping(queue_, op, plan_of(op.batch, queue_.gpu).tile_rows),
         "to launch GroupChoices");
  }
  void launch(const RouteTokens& op) override {
    if (fuses(queue_, op)) return submit(op, "to launch RouteTokens");
    if (!fuses_wide(queue_, op)) return Backend::launch(op);
    bind();
    note(enqueue_wide(queue_, op), "to launch RouteTokens");
  }
  void launch(const ExpertsUp& op) override { multiply_experts(op); }
  void launch(const ExpertsDown& op) override { multiply_experts(op); }
  void launch(const CombineExperts& op) override { submit(op, "to launch CombineExperts"); }
  void launch(const CombineNorm& op) override { submit(op, "to launch CombineNorm"); }
  void launch(const CacheLatents& op) override { submit(op, "to launch CacheLatents"); }
  void launch(const RotateHeads& op) override { submit(op, "to launch RotateHeads"); }
  void launch(const ScoreIndex& op) override { submit(op, "to launch ScoreIndex"); }
  void launch(const SelectTop& op) override { submit(op, "to launch SelectTop"); }
  void launch(const AbsorbQueries& op) override { submit(op, "to launch AbsorbQueries"); }
  void launch(const LatentAttention& op) override { submit(op, "to launch LatentAttention"); }
  void launch(const ExpandValues& op) override { submit(op, "to launch ExpandValues"); }
  void launch(const ScanChunks& op) override { submit(op, "to launch ScanChunks"); }
  void launch(const StepStates& op) override { submit(op, "to launch StepStates"); }
  void launch(const BlockSparseAttention& op) override {
    submit(op, "to launch BlockSparseAttention");
  }
  void launch(const MergeSoftmax& op) override { submit(op, "to launch MergeSoftmax"); }
  void launch(const ChooseKeyBlocks& op) override { submit(op, "to launch ChooseKeyBlocks"); }
  void launch(const KeyBlockAttention& op) override { submit(op, "to launch KeyBlockAttention"); }
  void launch(const CacheWindow& op) override { submit(op, "to launch CacheWindow"); }
  void launch(const PoolRows& op) override { submit(op, "to launch PoolRows"); }
  void launch(const TurnHeads& op) override { submit(op, "to launch TurnHeads"); }
  void launch(const PooledAttention& op) override { submit(op, "to launch PooledAttention"); }
  void launch(const MixStreams& op) override { submit(op, "to launch MixStreams"); }

  OpenQueue opened_;
  const Queue& queue_;
  MatmulLauncher matmuls_;
  Phase phase_ = Phase::kPrefill;  // only decode steps are recorded
  Status health_;
};

}  // namespace

Result<int> count_cuda_devices() {
  int driver = 0;  // stays 0 where there is none
  cudaDriverGetVersion(&driver);
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (driver == 0 || error == cudaErrorNoDevice || error == cudaErrorStubLibrary) return 0;
  if (error == cudaErrorInsufficientDriver) {
    return unavailable(
        "the NVIDIA driver supports CUDA {}.{} and this build needs {}; update it, "
        "or pass --device cpu",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  LS_TRY(checked(error, "to list the GPUs (--device cpu does without them)"));
  return count;
}

Result<std::unique_ptr<Backend>> open_cuda_backend(int index) {
  LS_ASSIGN(const int count, count_cuda_devices());
  if (index >= count) {
    return invalid("there is no GPU {}: this process sees {}", index,
                   count == 0 ? "no NVIDIA driver or no GPU" : std::to_string(count));
  }
  LS_ASSIGN(OpenQueue opened, open_queue(index));
  return std::make_unique<CudaBackend>(std::move(opened));
}

const OpenQueue* cuda_queue_of(const Backend& backend) {
  const auto* cuda = dynamic_cast<const CudaBackend*>(&backend);
  return cuda ? &cuda->opened() : nullptr;
}

MatmulPlanner planner_of(const Backend& cuda_backend) {
  return dynamic_cast<const CudaBackend&>(cuda_backend).planner();
}

}  // namespace lockstep
