#include "kernels/plan/matmul_plan.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace lockstep {
namespace {

// Beside the matrix kernel, the vector kernel has no chance past this many tokens.
constexpr int kMostVectorTokens = 64;

bool has_wgmma(const GpuFacts& gpu) { return gpu.code == GpuCode::kSm90a; }

// The only kind of card on which every tiling and fusion is tested.
bool is_proven(const GpuFacts& gpu) { return gpu.capability == 90 && has_wgmma(gpu); }

bool is_plain(const MatmulShape& shape) {
  return shape.epilogue == Epilogue::kStore && shape.paired_outputs == 0 && shape.groups == 1;
}

bool has_kernels(const MatmulShape& shape) {
  const auto is_weight = [](DType type) { return type == DType::kBF16 || is_blocked(type); };
  return shape.outputs > 0 && shape.inputs > 0 && is_weight(shape.weight) &&
         (shape.paired_outputs == 0 || is_weight(shape.paired_weight)) &&
         (shape.out == DType::kBF16 || shape.out == DType::kF32);
}

// Whatever the policy. Each rank tunes for itself, and all must agree on a router's bits.
bool vendor_can_take(const MatmulRequest& request, const GpuFacts& gpu) {
  const MatmulShape& shape = request.shape;
  return is_plain(shape) && request.inputs_aligned && request.output_aligned &&
         shape.inputs % 8 == 0 && shape.role != MatmulRole::kRouter &&
         !needs_matrix_kernel(shape.weight, shape.role, gpu) &&
         expanded_bytes(shape) <= kMostExpandedBytes;
}

// Our vector and matrix tilings that run all of the request in one launch.
std::vector<Execution> tiled_executions(const MatmulRequest& request, const GpuFacts& gpu) {
  const MatmulShape& shape = request.shape;
  const bool fp8 = needs_matrix_kernel(shape.weight, shape.role, gpu);
  if (shape.paired_outputs > 0 &&
      fp8 != needs_matrix_kernel(shape.paired_weight, shape.role, gpu)) {
    return {};
  }
  if (!fp8 && !(request.inputs_aligned && shape.inputs % 8 == 0)) return {};
  std::vector<Execution> all;
  const bool matrix_may = has_wgmma(gpu) && input_segments(shape) == 1;
  if (matrix_may) {
    for (const MatrixTiling& tiling : matrix_tilings(shape, request.tokens, gpu)) {
      all.push_back({.kernel = MatmulKernel::kMatrix, .matrix = tiling});
    }
  }
  // A fusion that the matrix kernel lacks is better lost than run by the vector kernel.
  const bool only_choice = !matrix_may || (all.empty() && is_plain(shape));
  if (!fp8 && (request.tokens <= kMostVectorTokens || only_choice)) {
    for (const VectorTiling& tiling : vector_tilings(shape, request.tokens, gpu)) {
      all.push_back({.kernel = MatmulKernel::kVector, .vector = tiling});
    }
  }
  return all;
}

const Execution* first_of(const std::vector<MatmulCandidate>& all, MatmulKernel kernel) {
  for (const MatmulCandidate& candidate : all) {
    if (candidate.execution.kernel == kernel) return &candidate.execution;
  }
  return nullptr;
}

MatmulRequest with_shape(MatmulRequest request, const MatmulShape& shape) {
  request.shape = shape;
  return request;
}

Failure refusal(const MatmulRequest& request, const GpuFacts& gpu) {
  return invalid("no kernel for sm_{} runs the matmul {} at {} tokens", gpu.capability,
                 describe(request.shape), request.tokens);
}

}  // namespace

std::vector<MatmulShape> parts_of(const MatmulShape& shape) {
  if (is_plain(shape)) return {};
  MatmulShape first = shape;
  first.epilogue = Epilogue::kStore;
  if (shape.epilogue != Epilogue::kStore) return {first};
  if (shape.groups > 1) {
    first.outputs /= std::exchange(first.groups, 1);
    return {first};
  }
  first.paired_outputs = 0;
  first.paired_weight = {};
  MatmulShape second = first;
  second.outputs = shape.paired_outputs;
  second.weight = shape.paired_weight;
  return {first, second};
}

// Few tokens need a split of the inputs, which exact numerics forbid, and an expansion moves about
// five bytes for each weight.
bool MatmulPlanner::vendor_pays(const MatmulRequest& request) const {
  const bool blocked = is_blocked(request.shape.weight);
  if (has_wgmma(gpu_) && !matrix_tilings(request.shape, request.tokens, gpu_).empty()) {
    return !blocked && request.phase == Phase::kPrefill && request.tokens > 192;
  }
  return request.tokens > (blocked ? 128 : 32);
}

bool MatmulPlanner::vendor_may_pay(const MatmulRequest& request) const {
  if (!is_blocked(request.shape.weight)) {
    return request.tokens > 32 || policy_.numerics == Numerics::kFast;
  }
  return request.tokens > (has_wgmma(gpu_) ? 512 : 64) || vendor_pays(request);
}

bool MatmulPlanner::wants_vendor(const MatmulRequest& request) const {
  return policy_.vendor != VendorUse::kOff && vendor_can_take(request, gpu_) &&
         (policy_.vendor == VendorUse::kForced || vendor_pays(request));
}

std::vector<MatmulCandidate> MatmulPlanner::candidates(const MatmulRequest& request) const {
  const MatmulShape& shape = request.shape;
  if (!has_kernels(shape)) return {};
  Candidates all;
  for (const Execution& execution : tiled_executions(request, gpu_)) {
    // Any card needs one tiling for each plain matmul, and can do without the rest.
    const bool needed = is_plain(shape) && !first_of(all, execution.kernel);
    const Admission needs =
        needed || is_proven(gpu_) ? Admission::kStable : Admission::kExperimental;
    if (needs <= policy_.admission) all.push_back({execution, needs});
  }
  if (!is_plain(shape)) {
    all.push_back({{MatmulKernel::kUnfused}});
  } else if (all.empty() && !needs_matrix_kernel(shape.weight, shape.role, gpu_)) {
    all.push_back({{MatmulKernel::kGeneric}});
  }
  if (policy_.vendor != VendorUse::kOff && vendor_can_take(request, gpu_) &&
      (policy_.vendor == VendorUse::kForced || vendor_may_pay(request))) {
    all.push_back({{MatmulKernel::kVendor}});
  }
  return all;
}

Result<MatmulPlan> MatmulPlanner::unmeasured_plain(const MatmulRequest& request,
                                                   const Candidates& all) const {
  PlanSource source = PlanSource::kHeuristic;
  if (wants_vendor(request)) {
    const auto* const band = find_band(findings_, request.shape, request.tokens);
    if (band && band->second.algorithm) {
      if (policy_.vendor == VendorUse::kForced) source = PlanSource::kPolicy;
      return MatmulPlan{{MatmulKernel::kVendor}, source, *band->second.algorithm};
    }
    source = PlanSource::kFallback;
  } else if (vendor_can_take(request, gpu_) && vendor_pays(request)) {
    source = PlanSource::kPolicy;  // which has turned the library off
  }
  const Execution* const vector = first_of(all, MatmulKernel::kVector);
  const Execution* const matrix = first_of(all, MatmulKernel::kMatrix);
  // The vector kernel dequantises again for each few tokens.
  const bool few = request.tokens <= (is_blocked(request.shape.weight) ? 16 : 32);
  if (vector && (few || !matrix)) return MatmulPlan{*vector, source};
  if (matrix) return MatmulPlan{*matrix, source};
  return MatmulPlan{{MatmulKernel::kGeneric}, PlanSource::kFallback};
}

// The unmeasured plan of the first plain part, or of any that goes to cuBLASLt.
Result<MatmulPlan> MatmulPlanner::leading_part(const MatmulRequest& request) const {
  if (is_plain(request.shape)) return unmeasured(request, candidates(request));
  std::optional<MatmulPlan> leading;
  for (const MatmulShape& part : parts_of(request.shape)) {
    LS_ASSIGN(const MatmulPlan plan, leading_part(with_shape(request, part)));
    if (!leading || plan.execution.kernel == MatmulKernel::kVendor) leading = plan;
  }
  return *leading;
}

// A shape is fused if the kernel that its parts would go to can do so.
Result<MatmulPlan> MatmulPlanner::unmeasured(const MatmulRequest& request,
                                             const Candidates& all) const {
  if (all.empty()) return refusal(request, gpu_);
  if (is_plain(request.shape)) return unmeasured_plain(request, all);
  LS_ASSIGN(const MatmulPlan part, leading_part(request));
  const Execution* const fused = first_of(all, part.execution.kernel);
  return MatmulPlan{fused ? *fused : Execution{MatmulKernel::kUnfused}, part.source};
}

std::optional<Execution> MatmulPlanner::counterpart(const MatmulRequest& request,
                                                    const Execution& measured) const {
  const auto stages = [](const Execution& of) { return of.vector.stages + of.matrix.stages; };
  const auto distance = [&](const Execution& of) {
    return std::abs(stages(of) - stages(measured));
  };
  std::optional<Execution> nearest;
  for (const auto& [execution, needs] : candidates(request)) {
    Execution restaged = execution;
    restaged.vector.stages = measured.vector.stages;
    restaged.matrix.stages = measured.matrix.stages;
    if (restaged != measured || (nearest && distance(*nearest) <= distance(execution))) continue;
    nearest = execution;
  }
  return nearest;
}

// A finding counts only while it names a candidate.
std::optional<MatmulPlan> MatmulPlanner::measured(const MatmulRequest& request) const {
  const auto* const band = find_band(findings_, request.shape, request.tokens);
  if (!band || band->second.fastest.empty()) return std::nullopt;
  const auto& [key, finding] = *band;
  for (const auto& [timed, needs] : candidates(usual_request(request.shape, key.second))) {
    if (describe(timed) != finding.fastest) continue;
    const std::optional<Execution> execution = counterpart(request, timed);
    if (!execution || (execution->kernel == MatmulKernel::kVendor && !finding.algorithm)) break;
    return MatmulPlan{*execution,
                      finding.earlier ? PlanSource::kMeasuredEarlier : PlanSource::kMeasuredNow,
                      finding.algorithm.value_or(VendorAlgorithm{})};
  }
  return std::nullopt;
}

Result<MatmulPlan> MatmulPlanner::plan(const MatmulRequest& request) const {
  LS_ASSIGN(const MatmulPlan usual, unmeasured(request, candidates(request)));
  const bool forced = policy_.vendor == VendorUse::kForced && usual.source == PlanSource::kPolicy;
  return forced ? usual : measured(request).value_or(usual);
}

// Our own kernels ask for little, so all their candidates are allowed for. An expansion counts only
// if it is planned, and the shape is `reached` rather than fused into a larger one.
Result<int64_t> MatmulPlanner::band_workspace(const MatmulShape& shape, TokenBand band,
                                              bool reached) const {
  int64_t most = 0;
  bool unfused = false;
  for (const int end : {band.first, band.last}) {
    const MatmulRequest request = usual_request(shape, end);
    LS_ASSIGN(const MatmulPlan planned, plan(request));
    unfused |= planned.execution.kernel == MatmulKernel::kUnfused;
    if (reached) most = std::max(most, launch_workspace(planned.execution.kernel, shape, end));
    const Candidates all = candidates(request);
    for (const MatmulKernel kernel : {MatmulKernel::kVector, MatmulKernel::kMatrix}) {
      if (!first_of(all, kernel)) continue;
      for (int tokens = band.first; tokens <= band.last; ++tokens) {
        most = std::max(most, launch_workspace(kernel, shape, tokens));
      }
    }
  }
  for (const MatmulShape& part : parts_of(shape)) {
    LS_ASSIGN(const int64_t bytes, band_workspace(part, band, reached && unfused));
    most = std::max(most, bytes);
  }
  return most;
}

Result<int64_t> MatmulPlanner::workspace_bytes(std::span<const MatmulWorkload> workloads) const {
  int64_t most = 0;
  for (const auto& [shape, max_tokens] : workloads) {
    for (const TokenBand& band : token_bands(max_tokens)) {
      LS_ASSIGN(const int64_t bytes, band_workspace(shape, band, true));
      most = std::max(most, bytes);
    }
  }
  return most;
}

int64_t launch_workspace(MatmulKernel kernel, const MatmulShape& shape, int tokens) {
  switch (kernel) {
    case MatmulKernel::kVector:
      return vector_workspace_bytes(shape, tokens);
    case MatmulKernel::kMatrix:
      return matrix_workspace_bytes(shape, tokens);
    case MatmulKernel::kVendor:
      return expanded_bytes(shape);
    default:
      return 0;
  }
}

}  // namespace lockstep
