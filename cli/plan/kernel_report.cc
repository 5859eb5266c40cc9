#include "cli/plan/kernel_report.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/engine_sizes.h"
#include "cli/plan/cost_model.h"
#include "kernels/plan/attention_choice.h"
#include "kernels/plan/tuner.h"
#include "worker/model/caches.h"
#include "worker/model/workloads.h"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kDecodeTokens[] = {1, 16, 64};

// Appends the matmul kernels that a request comes to, and says whether it is one launch.
Result<bool> add_launches(const MatmulPlanner& planner, MatmulRequest request, Json& launches) {
  LS_ASSIGN(const MatmulPlan plan, planner.plan(request));
  const MatmulKernel kernel = plan.execution.kernel;
  if (kernel == MatmulKernel::kUnfused) {
    for (const MatmulShape& part : parts_of(request.shape)) {
      request.shape = part;
      LS_TRY(add_launches(planner, request, launches));
    }
    return false;
  }
  const bool expands = kernel == MatmulKernel::kVendor && is_blocked(request.shape.weight);
  launches.push_back({{"execution", name_of(kernel)},
                      {"tiling", expands ? "expanded to bf16" : describe_tiling(plan.execution)},
                      {"source", name_of(plan.source)}});
  return true;
}

Result<Json> matmul_report(const MatmulPlanner& planner, const MatmulWorkload& workload) {
  const MatmulShape& shape = workload.shape;
  std::set<std::pair<Phase, int>> steps{{Phase::kPrefill, workload.max_tokens}};
  for (const int tokens : kDecodeTokens) {
    steps.emplace(Phase::kDecode, std::min(tokens, workload.max_tokens));
  }
  Json plans = Json::array();
  for (const auto& [phase, tokens] : steps) {
    Json launches = Json::array();
    LS_ASSIGN(const bool fused,
              add_launches(planner, usual_request(shape, tokens, phase), launches));
    plans.push_back({{"phase", phase == Phase::kDecode ? "decode" : "prefill"},
                     {"tokens", tokens},
                     {"fused", fused},
                     {"launches", launches}});
  }
  return Json{{"name", name_of(shape.role)},
              {"outputs", shape.outputs + shape.paired_outputs},
              {"inputs", shape.inputs},
              {"shape", describe(shape)},
              {"plans", plans}};
}

Result<Json> attention_report(const AttentionShape& shape, DType cache, const GpuFacts& gpu) {
  LS_ASSIGN(const auto prefill, choose_attention(shape, cache, AttentionPhase::kPrefill, gpu));
  LS_ASSIGN(const auto decode, choose_attention(shape, cache, AttentionPhase::kDecode, gpu));
  return Json{{"window", shape.window},
              {"heads", shape.heads},
              {"kv_heads", shape.kv_heads},
              {"prefill", name_of(prefill)},
              {"decode", name_of(decode)}};
}

}  // namespace

Result<Json> kernel_report(const ModelSpec& spec, const ShardLayout& layout,
                           const EngineOptions& options, const GpuFacts& gpu) {
  const Slice slice{layout, 0, split_for(spec, options.numerics)};
  const std::vector<MatmulWorkload> workloads =
      workloads_of(matmul_shapes(spec, slice, DType::kBF16, gpu_weight_type),
                   step_tokens(options, true), logit_rows(options, true));
  const Findings findings = supposed_findings(workloads, gpu, policy_of(options));
  const MatmulPlanner planner(gpu, policy_of(options), findings);

  Json report{{"matmuls", Json::array()}, {"attention", Json::array()}};
  for (const MatmulWorkload& workload : workloads) {
    LS_ASSIGN(report["matmuls"].emplace_back(), matmul_report(planner, workload));
  }
  const DType cache = options.kv_cache_dtype.value_or(DType::kBF16);
  for (const AttentionShape& shape : declare_caches(spec, layout, 0).groups) {
    LS_ASSIGN(report["attention"].emplace_back(), attention_report(shape, cache, gpu));
  }
  return report;
}

}  // namespace lockstep
