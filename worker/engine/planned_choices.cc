#include "worker/engine/planned_choices.h"

#include <algorithm>
#include <set>

#include "checkpoint/mixture_scratch.h"
#include "kernels/plan/attention_choice.h"
#include "kernels/plan/expert_plan.h"
#include "kernels/plan/index_plan.h"
#include "kernels/plan/latent_plan.h"
#include "kernels/plan/scan_plan.h"

namespace lockstep {
namespace {

using Choices = std::vector<PlannedChoice>;

constexpr int kMiddlingBatch = 64;

// One token and a middling batch in a graph, and the largest step.
std::set<int> token_counts(int most) { return {1, std::min(kMiddlingBatch, most), most}; }

// At the longest context.
void add_latent(const LoadedModel& model, const LatentShape& shape, const GpuFacts& gpu,
                Choices& choices) {
  int rows = model.options.max_model_len.value_or(model.spec.max_positions);
  if (shape.index.heads > 0) {
    rows = std::min(rows, shape.index.selected);
    std::set<std::string> names;
    for (const int run : {1, model.max_tokens}) {
      if (const auto form = choose_index(shape.index, gpu, run)) names.insert(name_of(*form));
    }
    for (const std::string& name : names) choices.push_back({"indexer", name});
  }
  for (const int tokens : token_counts(model.max_tokens)) {
    const LatentPlan plan = plan_latent_attention({shape, tokens, rows}, gpu);
    choices.push_back({"attention", fmt::format("latent, {} tokens: {}", tokens, name_of(plan))});
  }
}

void add_attention(const LoadedModel& model, const GpuFacts& gpu, Choices& choices) {
  if (const auto& latent = model.cache_layout.latent)
    return add_latent(model, *latent, gpu, choices);
  const DType cache = model.options.kv_cache_dtype.value_or(DType::kBF16);
  for (size_t group = 0; const AttentionShape& shape : model.cache_layout.groups) {
    if (!model.cache_layout.access[group++].planned) continue;
    for (const AttentionPhase phase : {AttentionPhase::kPrefill, AttentionPhase::kDecode}) {
      const Result<AttentionForm> form = choose_attention(shape, cache, phase, gpu);
      if (form) choices.push_back({"attention", name_of(*form)});
    }
  }
}

void add_matmuls(const LoadedModel& model, const MatmulPlanner& planner, Choices& choices) {
  for (const auto& [shape, most] : model.matmuls) {
    for (const int tokens : token_counts(most)) {
      const Phase phase = tokens <= kMiddlingBatch ? Phase::kDecode : Phase::kPrefill;
      const Result<MatmulPlan> plan = planner.plan(usual_request(shape, tokens, phase));
      if (!plan) continue;
      choices.push_back(
          {"matmul", fmt::format("{}, {} tokens: {} ({})", describe(shape), tokens,
                                 name_of(plan->execution.kernel), name_of(plan->source))});
    }
  }
}

// One entry for each size of batch at which the kernel changes.
void add_experts(const LoadedModel& model, const GpuFacts& gpu, Choices& choices) {
  const RoutingRule& rule = model.spec.experts.value().routing;
  const MixtureScratch scratch =
      mixture_scratch(model.spec, model.slice.parallelism, model.slice.own_experts(), DType::kBF16,
                      model.max_tokens);
  std::optional<ExpertKernel> before;
  for (int tokens = 1; tokens <= scratch.batch_tokens; ++tokens) {
    const ExpertKernel kernel = plan_experts(tokens, rule.chosen, rule.experts, gpu).kernel;
    if (kernel == before) continue;
    choices.push_back({"experts", fmt::format("{} from {} tokens", name_of(kernel), tokens)});
    before = kernel;
  }
}

}  // namespace

std::vector<PlannedChoice> planned_choices(const LoadedModel& model, const RankSetting& setting) {
  const Slice& slice = model.slice;
  Choices choices = {
      {"layout",
       fmt::format("tensor {}, expert {}", slice.parallelism.tensor, slice.parallelism.expert)},
      {"rank", std::to_string(slice.replica_rank)},
      {"split", slice.split == Split::kOutputs ? "outputs" : "inputs"},
      {"decode", setting.graphs ? "graph" : "direct"},
  };
  if (setting.transport != Transport::kAuto) {
    choices.push_back({"transport", name_of(setting.transport)});
  }
  if (setting.inner_transport != Transport::kAuto) {
    choices.push_back({"inner_transport", name_of(setting.inner_transport)});
  }
  if (setting.card) {
    add_attention(model, setting.card->gpu, choices);
    if (const auto& shape = model.cache_layout.recurrent; shape && check_recurrent_shape(*shape)) {
      choices.push_back({"scan", name_of(plan_scan(*shape, DType::kBF16))});
    }
    add_matmuls(model, setting.card->matmuls, choices);
    if (model.spec.experts) add_experts(model, setting.card->gpu, choices);
  }
  return choices;
}

}  // namespace lockstep
