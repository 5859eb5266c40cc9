#include "kernels/cuda/gpu_measurer.h"

#include <algorithm>

#include "kernels/cuda/memory.h"
#include "system/log.h"

namespace lockstep {
namespace {

Status ok(cudaError_t error) { return checked(error, "while tuning"); }

ConstTensor output_of(const MatmulTask& task) {
  return task.epilogue == Epilogue::kStore ? task.product.out : task.result;
}

// Enough to last about half a millisecond on a fast card.
int launches_for(const MatmulRequest& request) {
  const MatmulShape& shape = request.shape;
  const double rows = shape.outputs + shape.paired_outputs;
  const double bytes = rows * static_cast<double>(bytes_of(shape.weight, shape.inputs));
  const double seconds = std::max(bytes / 3e12, 2 * rows * shape.inputs * request.tokens / 7e14);
  return static_cast<int>(std::clamp(500e-6 / seconds, 2.0, 16.0));
}

using Event = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;

Result<Event> make_event() {
  cudaEvent_t event = nullptr;
  LS_TRY(ok(cudaEventCreate(&event)));
  return Event(event, cudaEventDestroy);
}

}  // namespace

GpuMeasurer::GpuMeasurer(const Queue& queue, const KernelPolicy& policy, const Findings& findings,
                         const CublasLt* library, Clock::time_point start)
    : queue_(queue),
      policy_(policy),
      findings_(findings),
      library_(library),
      start_(start),
      operands_(queue),
      runner_(queue),
      reference_(queue) {
  reference_.follow({queue.gpu, {.vendor = VendorUse::kOff}, nothing_found_}, nullptr);
}

Status GpuMeasurer::pose(const MatmulRequest& request) {
  runner_.follow({queue_.gpu, policy_, findings_}, library_);
  if (operands_.posed(request.shape, request.tokens)) return {};
  reference_tokens_ = 0;
  return operands_.pose(request.shape, request.tokens);
}

Result<std::vector<VendorAlgorithm>> GpuMeasurer::algorithms(const MatmulRequest& request) {
  if (!library_) return std::vector<VendorAlgorithm>();
  return library_->candidates(request.shape, request.tokens, policy_.numerics);
}

Result<bool> GpuMeasurer::attempt(const MatmulTask& task, const MatmulRequest& request,
                                  const MatmulPlan& plan) {
  const Status status = runner_.run(task, request.phase, plan);
  if (status) return true;
  if (status.error().code == ErrorCode::kExhausted) LS_TRY(status);
  log_debug("a candidate is left out: {}", status.error().message);
  LS_TRY(ok(cudaStreamSynchronize(queue_.stream)));
  return false;
}

Result<bool> GpuMeasurer::same_bits(const MatmulRequest& request, const MatmulPlan& plan) {
  LS_TRY(pose(request));
  if (!differs_) {
    LS_ASSIGN(differs_, allocate_on_device(sizeof(int)));
  }
  const MatmulTask expected = operands_.task(request.tokens, 1);
  if (reference_tokens_ < request.tokens) {
    LS_TRY(reference_.run(expected, request.phase));
    reference_tokens_ = request.tokens;
  }
  const MatmulTask tried = operands_.task(request.tokens, 0);
  for (const Tensor& out : {tried.product.out, tried.result}) {
    LS_TRY(ok(cudaMemsetAsync(out.data, 0xff, out.rows * out.row_bytes(), queue_.stream)));
  }
  int* const flag = reinterpret_cast<int*>(differs_.get());
  LS_TRY(ok(cudaMemsetAsync(flag, 0, sizeof(int), queue_.stream)));
  LS_ASSIGN(const bool ran, attempt(tried, request, plan));
  if (!ran) return false;
  int differs = 1;
  LS_TRY(ok(enqueue_compare(queue_, output_of(tried), output_of(expected), flag)));
  LS_TRY(ok(cudaMemcpyAsync(&differs, flag, sizeof differs, cudaMemcpyDefault, queue_.stream)));
  LS_TRY(ok(cudaStreamSynchronize(queue_.stream)));
  return differs == 0;
}

Result<TuningTime> GpuMeasurer::time_graph(cudaGraph_t graph) const {
  cudaGraphExec_t instance = nullptr;
  LS_TRY(ok(cudaGraphInstantiate(&instance, graph, 0)));
  const std::shared_ptr<CUgraphExec_st> owned(instance, cudaGraphExecDestroy);
  LS_ASSIGN(const Event begin, make_event());
  LS_ASSIGN(const Event end, make_event());
  LS_TRY(ok(cudaGraphUpload(instance, queue_.stream)));
  LS_TRY(ok(cudaEventRecord(begin.get(), queue_.stream)));
  LS_TRY(ok(cudaGraphLaunch(instance, queue_.stream)));
  LS_TRY(ok(cudaEventRecord(end.get(), queue_.stream)));
  LS_TRY(ok(cudaEventSynchronize(end.get())));
  float milliseconds = 0;
  LS_TRY(ok(cudaEventElapsedTime(&milliseconds, begin.get(), end.get())));
  return TuningTime(milliseconds / 1e3);
}

// The launches go in a graph, or short kernels would be timed by the host's pace. A first one
// outside it loads the code and sizes the workspace.
Result<std::optional<TuningTime>> GpuMeasurer::time(const MatmulRequest& request,
                                                    const MatmulPlan& plan) {
  LS_TRY(pose(request));
  LS_ASSIGN(const bool ran, attempt(operands_.cold_task(request.tokens), request, plan));
  if (!ran) return std::nullopt;

  const int launches = launches_for(request);
  LS_TRY(ok(cudaStreamBeginCapture(queue_.stream, cudaStreamCaptureModeThreadLocal)));
  Status recorded;
  for (int i = 0; i < launches && recorded; ++i) {
    recorded = runner_.run(operands_.cold_task(request.tokens), request.phase, plan);
  }
  cudaGraph_t graph = nullptr;
  const Status ended = ok(cudaStreamEndCapture(queue_.stream, &graph));
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owned(graph, cudaGraphDestroy);
  if (!recorded || !ended) {
    log_debug("a candidate is left out: {}", (recorded ? ended : recorded).error().message);
    LS_TRY(ok(cudaStreamSynchronize(queue_.stream)));
    return std::nullopt;
  }
  LS_ASSIGN(const TuningTime total, time_graph(graph));
  return total / launches;
}

}  // namespace lockstep
