#include "cli/plan/report.h"

#include <algorithm>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/engine_sizes.h"
#include "checkpoint/layer_caches.h"
#include "cli/plan/cost_model.h"
#include "cli/plan/kernel_report.h"
#include "coordinator/core/cluster_options.h"
#include "coordinator/core/shard_sizer.h"
#include "worker/engine/cache_budget.h"
#include "worker/model/part_slice.h"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kModelledContext = 2048;
constexpr int kLongContext = 65536;
constexpr int kModelledBatch = 64;
constexpr std::pair<const char*, Numerics> kNumerics[] = {{"exact", Numerics::kExact},
                                                          {"fast", Numerics::kFast}};

class ReplicaReport {
 public:
  ReplicaReport(const ModelSpec& spec, const PlanOptions& options, const PlacedReplica& replica)
      : spec_(spec),
        options_(options),
        replica_(replica),
        gpu_(is_gpu(worker(0).device)),
        estimate_(spec, options.engine, gpu_),
        layout_(*split_replica(spec, options.parallelism, replica.shares)) {
    for (int rank = 0; rank < ranks(); ++rank) {
      cards_.push_back(options.hardware.cards[replica.ranks[rank].candidate]);
      usable_.push_back(
          usable_bytes(worker(rank).device, replica.ranks[rank].device_sharers, options.engine));
    }
  }

  // Why its workers would refuse what placement gave them. Empty if they would not.
  std::string refusal() const {
    ShardSizer sizer(spec_, options_.engine, options_.parallelism, gpu_);
    if (!sizer.choose(usable_)) return sizer.shortfall(usable_);
    if (context() >= options_.engine.max_model_len.value_or(2)) return "";
    if (spec_.recurrent)
      return "the cache holds no sequence's state; raise --kv-cache-memory-bytes";
    return fmt::format("the KV cache holds only {} tokens; raise --kv-cache-memory-bytes",
                       context());
  }

  Json json() const {
    Json json{{"ranks", Json::array()}, {"shares", replica_.shares}, {"max_model_len", context()}};
    // Of tokens, or of a recurrent model's slots.
    std::vector counts(layout_.groups.size(), std::numeric_limits<int64_t>::max());
    for (int rank = 0; rank < ranks(); ++rank) {
      const RankMemory memory = estimate_.rank(layout_, rank);
      const int64_t cache = estimate_.cache_bytes(memory, usable_[rank]);
      int64_t& of_group = counts[rank / options_.parallelism.tensor];
      of_group = std::min(of_group, capacity(memory, cache));
      json["ranks"].push_back(rank_json(rank, memory, cache));
    }
    json[spec_.recurrent ? "state_slots" : "kv_cache_tokens"] =
        std::reduce(counts.begin(), counts.end());
    for (const auto& [name, numerics] : kNumerics) json["traffic"][name] = traffic(numerics);
    return json;
  }

  // The kernels and modelled times, which are slow to work out.
  Result<Json> gpu_json() const {
    if (!gpu_) return Json::object();
    LS_ASSIGN(Json json, kernel_report(spec_, slice(0, options_.engine.numerics), options_.engine,
                                       cards_[0]->facts));
    json["modelled"] = modelled();
    return json;
  }

  // All that gpu_json() depends on.
  using Build = std::tuple<std::vector<const Card*>, std::vector<int>, int, double, double>;
  Build build() const {
    const Interconnect link = slowest_link();
    return {cards_, replica_.shares, context(), link.bytes_per_second, link.latency};
  }

 private:
  int ranks() const { return options_.parallelism.ranks(); }

  Slice slice(int rank, Numerics numerics) const {
    return slice_of(spec_, layout_, options_.parallelism, rank, numerics);
  }

  std::vector<ModelledRank> modelled_ranks(Numerics numerics) const {
    std::vector<ModelledRank> all;
    for (int rank = 0; rank < ranks(); ++rank) {
      all.push_back(
          {slice(rank, numerics), cards_[rank], estimate_.rank(layout_, rank).expert_weights});
    }
    return all;
  }

  const CandidateWorker& worker(int rank) const {
    return options_.hardware.workers[replica_.ranks[rank].candidate];
  }

  int context() const {
    int least = spec_.max_positions;
    for (int rank = 0; rank < ranks(); ++rank) {
      least = std::min(least, estimate_.context(estimate_.rank(layout_, rank), usable_[rank]));
    }
    return least;
  }

  // In slots or tokens. Pooled rows have only what a worker does not give to the windows.
  int64_t capacity(const RankMemory& memory, int64_t cache) const {
    if (spec_.recurrent) return cache / memory.state;
    if (!spec_.pooled || !memory.pages.contains(0)) return cache / memory.position;
    const bool has_tables = !options_.engine.kv_cache_memory_bytes;
    CacheDemand demand{
        .position_bytes = has_tables ? bytes_of(DType::kF32, rotation_columns(spec_)) : 0,
        .max_step_tokens = step_tokens(options_.engine, gpu_),
        .model_limit = context()};
    for (const auto& [window, bytes] : memory.pages) {
      demand.groups.push_back({window, bytes, std::numeric_limits<int>::max() / kPageTokens});
    }
    const Result<CacheBudget> budget = divide_cache(demand, cache);
    return budget ? int64_t{budget->groups.front().pages} * kPageTokens : 0;
  }

  Json rank_json(int rank, const RankMemory& memory, int64_t cache) const {
    const Slice part = slice(rank, options_.engine.numerics);
    Json json{{"host", worker(rank).host},
              {"device", worker(rank).device.id},
              {"card", worker(rank).device.name},
              {"heads", part.layout.heads[part.rank].size()},
              {"kv_heads", part.layout.kv_heads[part.rank].size()},
              {"intermediate", part.layout.intermediate[part.rank].size()},
              {"usable_bytes", usable_[rank]},
              {"weight_bytes", memory.weights},
              {"working_bytes", memory.scratch + memory.reserve},
              {"scratch_bytes", memory.scratch},
              {"kv_cache_bytes", cache}};
    if (spec_.recurrent) {
      json["kv_heads"] = 0;
      json["slot_bytes"] = memory.state;
    } else {
      json["token_bytes"] = memory.position;
    }
    if (!spec_.experts) return json;
    const ExpertShard& shard = part.own_experts();
    json["attention_group"] = part.group();
    json["experts"] = {{"first", shard.experts.begin},
                       {"count", shard.experts.size()},
                       {"intermediate", shard.intermediate.size()}};
    json["expert_bytes"] = memory.expert_weights;
    return json;
  }

  Json traffic(Numerics numerics) const {
    const RankTraffic traffic = traffic_of(spec_, modelled_ranks(numerics), gpu_);
    return {{"exchanges_per_step", traffic.exchanges},
            {"bytes_per_token", traffic.token_bytes},
            {"bytes_per_sampled_draw", traffic.sampled_bytes},
            {"bytes_per_greedy_draw", traffic.greedy_bytes}};
  }

  Interconnect slowest_link() const {
    Interconnect slowest = cards_[0]->within_host;
    const auto include = [&](Interconnect link) {
      slowest = {std::min(slowest.bytes_per_second, link.bytes_per_second),
                 std::max(slowest.latency, link.latency)};
    };
    for (int rank = 0; rank < ranks(); ++rank) {
      include(cards_[rank]->within_host);
      if (worker(rank).host != worker(0).host) include(kNetwork);
    }
    if (options_.link_gigabytes) slowest.bytes_per_second = *options_.link_gigabytes * 1e9;
    if (options_.link_microseconds) slowest.latency = *options_.link_microseconds / 1e6;
    return slowest;
  }

  std::vector<ModelledStep> modelled_steps() const {
    const int length = std::min(kModelledContext, context());
    const int drafts = std::min(drafts_of(options_.engine), std::max(length - 1, 0));
    const auto decode = [&](int sequences, int at) {
      return ModelledStep{
          .sequences = sequences, .tokens = 1 + drafts, .context = at, .drafts = drafts};
    };
    std::vector steps{decode(1, length), decode(kModelledBatch, length),
                      ModelledStep{1, length, length}};
    // An indexer has nothing to choose in a short context.
    if ((spec_.latent || spec_.pooled || spec_.key_blocks) && context() > length)
      steps.push_back(decode(1, std::min(kLongContext, context())));
    return steps;
  }

  Json modelled() const {
    const Interconnect link = slowest_link();
    const DType cache = options_.engine.kv_cache_dtype.value_or(DType::kBF16);
    Json steps = Json::array();
    for (ModelledStep step : modelled_steps()) {
      // A round takes as many tokens as one group's step may have.
      const int most = std::max(step_tokens(options_.engine, gpu_), step.sequences * step.tokens);
      step.rounds =
          ceil_div(step.sequences * step.tokens * options_.parallelism.attention_groups(), most);
      Json row{{"sequences", step.sequences},
               {"tokens", step.tokens},
               {"drafts", step.drafts},
               {"context", step.context}};
      for (const auto& [name, numerics] : kNumerics) {
        const StepSeconds seconds = time_step(spec_, modelled_ranks(numerics), cache, link, step);
        row[name] = {{"compute_ms", seconds.compute * 1e3},
                     {"exchange_ms", seconds.exchange * 1e3}};
      }
      steps.push_back(row);
    }
    return {{"link_gb_per_s", link.bytes_per_second / 1e9},
            {"link_latency_us", link.latency * 1e6},
            {"steps", steps}};
  }

  const ModelSpec& spec_;
  const PlanOptions& options_;
  const PlacedReplica& replica_;
  const bool gpu_;
  const MemoryEstimate estimate_;
  const ReplicaLayout layout_;
  std::vector<const Card*> cards_;
  std::vector<int64_t> usable_;
};

}  // namespace

Json plan_report(const ModelSpec& spec, const PlanOptions& options) {
  const std::vector<CandidateWorker>& workers = options.hardware.workers;
  const bool as_many_as_fit = options.replicas == kAutoReplicas;
  const int wanted = as_many_as_fit ? static_cast<int>(workers.size()) : options.replicas;
  Placement placement = place(spec, options.engine, options.parallelism, wanted, workers);
  Json replicas = Json::array();
  std::map<ReplicaReport::Build, Result<Json>> builds;
  for (const PlacedReplica& replica : placement.replicas) {
    const ReplicaReport report(spec, options, replica);
    const auto [like, is_new] = builds.try_emplace(report.build());
    if (is_new) like->second = report.gpu_json();
    const Result<Json>& gpu_json = like->second;
    if (std::string refusal = gpu_json ? report.refusal() : gpu_json.error().message;
        refusal.empty()) {
      replicas.emplace_back(report.json()).update(*gpu_json);
    } else {
      placement.shortfall = std::move(refusal);
      for (const PlacedRank& rank : replica.ranks) placement.spares.push_back(rank.candidate);
    }
  }
  if (as_many_as_fit && !replicas.empty()) placement.shortfall.clear();
  std::ranges::sort(placement.spares);
  Json spares = Json::array();
  for (const size_t spare : placement.spares) {
    const CandidateWorker& worker = workers[spare];
    spares.push_back(
        {{"host", worker.host}, {"device", worker.device.id}, {"card", worker.device.name}});
  }
  return {{"model", options.model},
          {"replicas", replicas},
          {"spares", spares},
          {"shortfall", placement.shortfall.empty() ? Json() : Json(placement.shortfall)}};
}

}  // namespace lockstep
