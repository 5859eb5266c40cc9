#include "kernels/cuda/matmul_launcher.h"

#include <algorithm>
#include <chrono>
#include <ranges>
#include <vector>

#include "kernels/cuda/memory.h"
#include "system/log.h"

namespace lockstep {
namespace {

using Algorithm = CublasLt::Algorithm;

MatmulShape shape_of(const Matmul& op) { return {op.weight.rows, op.weight.columns, op.out.dtype}; }

MatmulRequest request_of(const Matmul& op, bool vendor_admitted) {
  return {.shape = shape_of(op),
          .tokens = op.x.rows,
          .inputs_aligned = rows_aligned(op.x, 16) && rows_aligned(op.weight, 16),
          .vendor_admitted = vendor_admitted};
}

cudaError_t enqueue_own(const Queue& queue, const Matmul& op) {
  const MatmulPlan plan = plan_matmul(request_of(op, false), queue.gpu);
  return plan.kernel == MatmulKernel::kStream ? enqueue_stream(queue, op, plan.tiling)
                                              : enqueue_generic(queue, op);
}

// Random operands, and the product that our own kernel gives for them. In every other weight row
// the second half of the sum cancels the first, so that the output is nothing but the rounding
// errors of one order of addition. Rounding to bf16 cannot hide a difference there.
class Trial {
 public:
  Trial(const Queue& queue, const CublasLt& library) : queue_(queue), library_(library) {}

  Status prepare(const MatmulShape& shape, int tokens) {
    LS_ASSIGN(x_, tensor(DType::kBF16, tokens, shape.inputs));
    LS_ASSIGN(weight_, tensor(DType::kBF16, shape.outputs, shape.inputs));
    LS_ASSIGN(expected_, tensor(shape.out, tokens, shape.outputs));
    LS_ASSIGN(out_, tensor(shape.out, tokens, shape.outputs));
    LS_ASSIGN(differs_, tensor(DType::kF32, 1, 1));
    return in_order({enqueue(queue_, FillDummy{.out = x_, .key = 1, .spread = 1}),
                     enqueue(queue_, FillDummy{.out = weight_, .key = 2, .spread = 1}),
                     enqueue_mirror(queue_, x_, 0), enqueue_mirror(queue_, weight_, 2),
                     cudaStreamSynchronize(queue_.stream),
                     enqueue_own(queue_, {x_, weight_, expected_})});
  }

  Matmul op(int tokens) const { return {x_.first_rows(tokens), weight_, out_.first_rows(tokens)}; }

  // The first that gives our bits at both ends of the band.
  Result<std::optional<Algorithm>> first_passing(std::span<const Algorithm> algorithms,
                                                 TokenBand band) {
    for (const Algorithm& algorithm : algorithms) {
      LS_ASSIGN(const bool at_last, passes(algorithm, band.last));
      if (!at_last) continue;
      LS_ASSIGN(const bool at_first, passes(algorithm, band.first));
      if (at_first) return algorithm;
    }
    return std::nullopt;
  }

  // Rough, and only for an algorithm that has passed. A failure shows at the next wait.
  std::chrono::nanoseconds time(const Algorithm& algorithm, int tokens) const {
    auto best = std::chrono::nanoseconds::max();
    for (int run = 0; run < 3; ++run) {
      const auto start = std::chrono::steady_clock::now();
      library_.enqueue(op(tokens), algorithm, queue_.stream);
      cudaStreamSynchronize(queue_.stream);
      best = std::min(best, std::chrono::steady_clock::now() - start);
    }
    return best;
  }

 private:
  Result<bool> passes(const Algorithm& algorithm, int tokens) {
    const Matmul tried = op(tokens);
    const size_t out_bytes = tokens * out_.stride * size_of(out_.dtype);
    LS_TRY(in_order({cudaMemsetAsync(out_.data, 0xff, out_bytes, queue_.stream),
                     cudaMemsetAsync(differs_.data, 0, sizeof(int), queue_.stream)}));
    if (!library_.enqueue(tried, algorithm, queue_.stream)) return false;
    int differs = 1;
    LS_TRY(in_order(
        {enqueue_compare(queue_, tried.out, expected_, differs_.row<int>(0)),
         cudaMemcpyAsync(&differs, differs_.data, sizeof(int), cudaMemcpyDefault, queue_.stream),
         cudaStreamSynchronize(queue_.stream)}));
    return differs == 0;
  }

  static Status in_order(std::initializer_list<cudaError_t> results) {
    for (const cudaError_t result : results) LS_TRY(checked(result, "in a trial of cuBLASLt"));
    return {};
  }

  Result<Tensor> tensor(DType dtype, int rows, int columns) {
    const int64_t stride = round_up(columns, 8);
    LS_ASSIGN(Buffer buffer, allocate_on_device(rows * stride * size_of(dtype)));
    return Tensor{buffers_.emplace_back(std::move(buffer)).get(), dtype, rows, columns, stride};
  }

  const Queue& queue_;
  const CublasLt& library_;
  std::vector<Buffer> buffers_;
  Tensor x_, weight_, expected_, out_, differs_;
};

}  // namespace

Status MatmulLauncher::admit(std::span<const MatmulShape> shapes, int max_tokens) {
  if (vendor_bands(max_tokens).empty()) return {};
  if (!library_) {
    auto opened = CublasLt::open();
    if (!opened) log_warning("long prompts will be slower: {}", opened.error().message);
    library_ = opened ? std::move(*opened) : nullptr;
  }
  for (const MatmulShape& shape : shapes) {
    if (!*library_ || !vendor_can_take(shape) || tried_[shape] >= max_tokens) continue;
    tried_[shape] = max_tokens;
    LS_ASSIGN(Bands bands, admit(shape, max_tokens));
    log_debug("cuBLASLt gives our bits for {} x {} in {} of {} bands of token counts",
              shape.outputs, shape.inputs, bands.size(), vendor_bands(max_tokens).size());
    admitted_[shape].merge(bands);
  }
  return {};
}

Result<MatmulLauncher::Bands> MatmulLauncher::admit(const MatmulShape& shape,
                                                    int max_tokens) const {
  Trial trial(queue_, **library_);
  LS_TRY(trial.prepare(shape, max_tokens));
  Bands bands;
  const std::vector<TokenBand> wanted = vendor_bands(max_tokens);
  std::vector<Algorithm> wider;  // the last one pinned
  for (const TokenBand& band : wanted | std::views::reverse) {
    LS_ASSIGN(auto chosen, trial.first_passing((*library_)->candidates(trial.op(band.last)), band));
    // At some sizes all the library's good choices walk K in another order, and what is left is
    // many times slower than the algorithm that was right for more tokens.
    LS_ASSIGN(const auto inherited, trial.first_passing(wider, band));
    if (!chosen ||
        (inherited && trial.time(*inherited, band.last) * 5 < trial.time(*chosen, band.last) * 4)) {
      chosen = inherited;
    }
    if (!chosen) continue;
    bands[band.last] = {band.first, *chosen};
    wider = {*chosen};
  }
  LS_TRY(checked(cudaStreamSynchronize(queue_.stream), "in a trial of cuBLASLt"));
  return bands;
}

const CublasLt::Algorithm* MatmulLauncher::pinned(const Matmul& op) const {
  const auto bands = admitted_.find(shape_of(op));
  if (bands == admitted_.end() || !rows_aligned(op.out, 16)) return nullptr;
  const auto band = bands->second.lower_bound(op.x.rows);
  if (band == bands->second.end() || op.x.rows < band->second.first_tokens) return nullptr;
  return &band->second.algorithm;
}

MatmulPlan MatmulLauncher::plan(const Matmul& op) const {
  return plan_matmul(request_of(op, pinned(op) != nullptr), queue_.gpu);
}

cudaError_t MatmulLauncher::enqueue(const Matmul& op) const {
  LS_CHECK(op.weight.dtype == DType::kBF16);
  if (plan(op).kernel == MatmulKernel::kVendor &&
      (*library_)->enqueue(op, *pinned(op), queue_.stream)) {
    return cudaSuccess;
  }
  return enqueue_own(queue_, op);
}

}  // namespace lockstep
