#include "cli/plan/kernel_report.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/engine_sizes.h"
#include "checkpoint/gpu_rope.h"
#include "checkpoint/mixture_scratch.h"
#include "cli/plan/cost_model.h"
#include "kernels/plan/attention_choice.h"
#include "kernels/plan/block_sparse_plan.h"
#include "kernels/plan/expert_plan.h"
#include "kernels/plan/index_plan.h"
#include "kernels/plan/key_block_limits.h"
#include "kernels/plan/latent_plan.h"
#include "kernels/plan/pooled_plan.h"
#include "kernels/plan/scan_plan.h"
#include "kernels/plan/stream_limits.h"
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

std::set<std::pair<Phase, int>> reported_steps(int max_tokens) {
  std::set<std::pair<Phase, int>> steps{{Phase::kPrefill, max_tokens}};
  for (const int tokens : kDecodeTokens)
    steps.emplace(Phase::kDecode, std::min(tokens, max_tokens));
  return steps;
}

const char* phase_name(Phase phase) { return phase == Phase::kDecode ? "decode" : "prefill"; }

Result<Json> matmul_report(const MatmulPlanner& planner, const MatmulWorkload& workload) {
  const MatmulShape& shape = workload.shape;
  Json plans = Json::array();
  for (const auto& [phase, tokens] : reported_steps(workload.max_tokens)) {
    Json launches = Json::array();
    LS_ASSIGN(const bool fused,
              add_launches(planner, usual_request(shape, tokens, phase), launches));
    plans.push_back({{"phase", phase_name(phase)},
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

Result<std::string> indexer_report(const IndexShape& index, int max_tokens, const GpuFacts& gpu) {
  LS_ASSIGN(const IndexForm decode, choose_index(index, gpu));
  LS_ASSIGN(const IndexForm prefill, choose_index(index, gpu, max_tokens));
  return name_of(decode) + (prefill == decode ? "" : ", and in prefill as " + name_of(prefill));
}

// Every token is at the end of a sequence of `context`.
Result<Json> latent_report(const LatentShape& shape, int max_tokens, int context,
                           const GpuFacts& gpu) {
  LS_TRY(check_latent_shape(shape, gpu));
  const bool sparse = shape.index.heads > 0;
  const int rows = sparse ? std::min(context, shape.index.selected) : context;
  Json report{
      {"heads", shape.heads}, {"rows", rows}, {"indexer", nullptr}, {"plans", Json::array()}};
  if (sparse) {
    LS_ASSIGN(report["indexer"], indexer_report(shape.index, max_tokens, gpu));
  }
  for (const auto& [phase, tokens] : reported_steps(max_tokens)) {
    const LatentRequest request{.shape = shape, .tokens = tokens, .rows = rows};
    report["plans"].push_back(
        {{"phase", phase_name(phase)},
         {"tokens", tokens},
         {"absorb", name_of(plan_projection(LatentProjection::kAbsorb, shape, tokens, gpu))},
         {"attention", name_of(plan_latent_attention(request, gpu))},
         {"expand", name_of(plan_projection(LatentProjection::kExpand, shape, tokens, gpu))}});
  }
  return report;
}

// Likewise, with an entry for each kind of layer.
Result<Json> pooled_report(std::span<const PooledShape> layers, int max_tokens, int context,
                           const GpuFacts& gpu) {
  Json kinds = Json::array();
  for (const PooledShape& shape : layers) {
    if (&*std::ranges::find(layers, shape) != &shape) continue;
    LS_TRY(check_pooled_shape(shape, gpu));
    const bool sparse = shape.index.heads > 0;
    const bool listed = sparse && context / shape.rate > shape.index.selected;
    Json report{{"layers", std::ranges::count(layers, shape)},
                {"heads", shape.heads},
                {"window", shape.window},
                {"rate", shape.rate},
                {"rows", shape.rows_at(context - 1, listed)},
                {"indexer", nullptr},
                {"plans", Json::array()}};
    if (sparse) {
      LS_ASSIGN(report["indexer"], indexer_report(shape.index, max_tokens, gpu));
    }
    for (const auto& [phase, tokens] : reported_steps(max_tokens)) {
      const LatentRequest request = pooled_request(shape, tokens, context, listed);
      report["plans"].push_back({{"phase", phase_name(phase)},
                                 {"tokens", tokens},
                                 {"attention", name_of(plan_latent_attention(request, gpu))}});
    }
    kinds.push_back(report);
  }
  return kinds;
}

Result<Json> key_blocks_report(const KeyBlockShape& shape, const ModelSpec& spec, int max_tokens,
                               const GpuFacts& gpu) {
  LS_TRY(check_key_block_shape(shape));
  const auto form = [&](int tokens) {
    const int lists = shape.kv_heads * ceil_div(shape.heads / shape.kv_heads, kSparseTileHeads);
    const KeyBlockRequest request{.lists = tokens * lists,
                                  .keys = shape.selected * shape.block,
                                  .head_dim = shape.head_dim,
                                  .scratch_bytes = LatentRequest{}.scratch_bytes};
    const int pieces = plan_key_blocks(request, gpu).pieces;
    return pieces == 1 ? "whole lists" : fmt::format("lists in {} pieces", pieces);
  };
  return Json{{"layers", std::ranges::count(spec.layers, true, &LayerSpec::indexes)},
              {"heads", shape.heads},
              {"kv_heads", shape.kv_heads},
              {"block", shape.block},
              {"selected", shape.selected},
              {"prefill", form(max_tokens)},
              {"decode", form(1)}};
}

Result<Json> recurrent_report(const RecurrentShape& shape) {
  LS_TRY(check_recurrent_shape(shape));
  const ScanPath path = plan_scan(shape, DType::kBF16);
  return Json{{"heads", shape.heads},
              {"rank", shape.rank},
              {"chunk", shape.chunk},
              {"chunk_state", name_of(path.state)},
              {"chunk_scan", name_of(path.scan)}};
}

// The tokens are those of all attention groups that the experts take at once.
Result<Json> experts_report(const ModelSpec& spec, const Slice& slice, int max_tokens,
                            const GpuFacts& gpu) {
  const int width = spec.experts->intermediate_size;
  if (spec.hidden_size % kExpertInputStep != 0 || width % kExpertInputStep != 0) {
    return invalid(
        "on a GPU the hidden size and an expert's width must be multiples of {}; they are {} and "
        "{}",
        kExpertInputStep, spec.hidden_size, width);
  }
  const RoutingRule& rule = spec.experts->routing;
  const MixtureScratch scratch =
      mixture_scratch(spec, slice.parallelism, slice.own_experts(), DType::kBF16, max_tokens);
  Json plans = Json::array();
  for (const auto& [phase, tokens] : reported_steps(scratch.batch_tokens)) {
    const ExpertPlan plan = plan_experts(tokens, rule.chosen, rule.experts, gpu);
    plans.push_back({{"phase", phase_name(phase)},
                     {"tokens", tokens},
                     {"execution", name_of(plan.kernel)},
                     {"tile_rows", plan.tile_rows}});
  }
  return Json{{"experts", rule.experts}, {"chosen", rule.chosen}, {"plans", plans}};
}

}  // namespace

Result<Json> kernel_report(const ModelSpec& spec, const Slice& slice, const EngineOptions& options,
                           const GpuFacts& gpu) {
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
  const CacheLayout caches = declare_caches(spec, slice.layout, slice.rank);
  const int context = options.max_model_len.value_or(spec.max_positions);
  if (spec.streams) LS_TRY(check_stream_shape(spec.streams->count, spec.hidden_size));
  if (caches.latent) {
    LS_ASSIGN(report["latent_attention"],
              latent_report(*caches.latent, step_tokens(options, true), context, gpu));
  } else if (spec.pooled) {
    LS_ASSIGN(report["pooled_attention"],
              pooled_report(caches.pooled, step_tokens(options, true), context, gpu));
  } else if (caches.recurrent) {
    LS_ASSIGN(report["recurrence"], recurrent_report(*caches.recurrent));
  } else if (caches.key_blocks) {
    LS_ASSIGN(report["key_blocks"],
              key_blocks_report(*caches.key_blocks, spec, step_tokens(options, true), gpu));
  }
  for (size_t group = 0; group < caches.groups.size(); ++group) {
    if (!caches.access[group].planned) continue;
    LS_ASSIGN(report["attention"].emplace_back(),
              attention_report(caches.groups[group], cache, gpu));
  }
  LS_TRY(check_gpu_rope(spec));
  if (spec.experts) {
    LS_ASSIGN(report["experts"], experts_report(spec, slice, step_tokens(options, true), gpu));
  }
  return report;
}

}  // namespace lockstep
