#include "cli/plan/report.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/engine_sizes.h"
#include "cli/plan/cost_model.h"
#include "coordinator/core/shard_sizer.h"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kModelledContext = 2048;
constexpr int kModelledBatch = 64;
constexpr std::pair<const char*, Numerics> kNumerics[] = {{"exact", Numerics::kExact},
                                                          {"fast", Numerics::kFast}};

const char* name_of(MatmulKernel kernel) {
  switch (kernel) {
    case MatmulKernel::kGeneric:
      return "generic";
    case MatmulKernel::kStream:
      return "stream";
    case MatmulKernel::kVendor:
      return "cuBLASLt";
  }
  return "";
}

// The kernel for each run of token counts, supposing that cuBLASLt is seen to give our bits.
Json kernel_bands(const MatmulShape& shape, int most_tokens, const GpuFacts& gpu) {
  Json bands = Json::array();
  MatmulRequest request{.shape = shape,
                        .inputs_aligned = shape.inputs % 8 == 0,
                        .vendor_admitted = vendor_can_take(shape)};
  std::optional<MatmulKernel> previous;
  for (request.tokens = most_tokens; request.tokens > 0; --request.tokens) {
    const MatmulKernel kernel = plan_matmul(request, gpu).kernel;
    if (std::exchange(previous, kernel) == kernel) continue;
    bands.insert(bands.begin(),
                 Json{{"up_to_tokens", request.tokens}, {"kernel", name_of(kernel)}});
  }
  return bands;
}

class ReplicaReport {
 public:
  ReplicaReport(const ModelSpec& spec, const PlanOptions& options, const PlacedReplica& replica)
      : spec_(spec),
        options_(options),
        replica_(replica),
        gpu_(is_gpu(worker(0).device)),
        estimate_(spec, options.engine, gpu_),
        layout_(*split_model(spec, options.ranks, replica.shares)) {
    for (int rank = 0; rank < options.ranks; ++rank) {
      cards_.push_back(options.hardware.cards[replica.ranks[rank].candidate]);
      usable_.push_back(
          usable_bytes(worker(rank).device, replica.ranks[rank].device_sharers, options.engine));
    }
  }

  // Why its workers would refuse what placement gave them. Empty if they would not.
  std::string refusal() const {
    ShardSizer sizer(spec_, options_.engine, gpu_);
    if (!sizer.choose(usable_)) return sizer.shortfall(usable_);
    if (context() >= options_.engine.max_model_len.value_or(2)) return "";
    return fmt::format("the KV cache holds only {} tokens; raise --kv-cache-memory-bytes",
                       context());
  }

  Json json() const {
    Json json{{"ranks", Json::array()}, {"shares", replica_.shares}, {"max_model_len", context()}};
    int64_t tokens = std::numeric_limits<int64_t>::max();
    for (int rank = 0; rank < options_.ranks; ++rank) {
      const RankMemory memory = estimate_.rank(layout_, rank);
      const int64_t cache = estimate_.cache_bytes(memory, usable_[rank]);
      tokens = std::min(tokens, cache / (memory.token * std::ssize(spec_.layers)));
      json["ranks"].push_back(rank_json(rank, memory, cache));
    }
    json["kv_cache_tokens"] = tokens;
    for (const auto& [name, numerics] : kNumerics) json["traffic"][name] = traffic(numerics);
    if (gpu_) {
      json["matmuls"] = matmuls();
      json["modelled"] = modelled();
    }
    return json;
  }

 private:
  const CandidateWorker& worker(int rank) const {
    return options_.hardware.workers[replica_.ranks[rank].candidate];
  }

  int context() const {
    int least = spec_.max_positions;
    for (int rank = 0; rank < options_.ranks; ++rank) {
      least = std::min(least, estimate_.context(estimate_.rank(layout_, rank), usable_[rank]));
    }
    return least;
  }

  Json rank_json(int rank, const RankMemory& memory, int64_t cache) const {
    return {{"host", worker(rank).host},
            {"device", worker(rank).device.id},
            {"card", worker(rank).device.name},
            {"heads", layout_.heads[rank].size()},
            {"kv_heads", layout_.kv_heads[rank].size()},
            {"intermediate", layout_.intermediate[rank].size()},
            {"usable_bytes", usable_[rank]},
            {"weight_bytes", memory.weights},
            {"working_bytes", memory.scratch + memory.reserve},
            {"kv_cache_bytes", cache}};
  }

  Json traffic(Numerics numerics) const {
    const Traffic traffic = traffic_of(spec_, layout_, numerics, gpu_);
    return {{"exchanges_per_step", traffic.exchanges},
            {"bytes_per_token", traffic.token_bytes},
            {"bytes_per_sampled_draw", traffic.sampled_bytes},
            {"bytes_per_greedy_draw", traffic.greedy_bytes}};
  }

  // Of rank 0.
  Json matmuls() const {
    const EngineOptions& engine = options_.engine;
    const DecoderShapes shapes = gpu_matmul_shapes(spec_, layout_, 0, engine.numerics);
    Json all = Json::array();
    const auto add = [&](const char* name, const MatmulShape& shape, int most_tokens) {
      all.push_back({{"name", name},
                     {"outputs", shape.outputs},
                     {"inputs", shape.inputs},
                     {"kernels", kernel_bands(shape, most_tokens, cards_[0]->facts)}});
    };
    for (int index = 0; const char* name : {"qkv", "output", "gate_up", "down"}) {
      add(name, shapes.blocks[index++], step_tokens(engine, true));
    }
    add("head", shapes.head, logit_rows(engine, true));
    return all;
  }

  Interconnect slowest_link() const {
    Interconnect slowest = cards_[0]->within_host;
    const auto include = [&](Interconnect link) {
      slowest = {std::min(slowest.bytes_per_second, link.bytes_per_second),
                 std::max(slowest.latency, link.latency)};
    };
    for (int rank = 0; rank < options_.ranks; ++rank) {
      include(cards_[rank]->within_host);
      if (worker(rank).host != worker(0).host) include(kNetwork);
    }
    if (options_.link_gigabytes) slowest.bytes_per_second = *options_.link_gigabytes * 1e9;
    if (options_.link_microseconds) slowest.latency = *options_.link_microseconds / 1e6;
    return slowest;
  }

  Json modelled() const {
    const Interconnect link = slowest_link();
    const int length = std::min(kModelledContext, context());
    Json steps = Json::array();
    for (const ModelledStep step :
         {ModelledStep{1, 1, length}, {kModelledBatch, 1, length}, {1, length, length}}) {
      Json row{{"sequences", step.sequences}, {"tokens", step.tokens}, {"context", step.context}};
      for (const auto& [name, numerics] : kNumerics) {
        const StepSeconds seconds = time_step(spec_, layout_, numerics, cards_, link, step);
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
  const ShardLayout layout_;
  std::vector<const Card*> cards_;
  std::vector<int64_t> usable_;
};

}  // namespace

Json plan_report(const ModelSpec& spec, const PlanOptions& options) {
  const std::vector<CandidateWorker>& workers = options.hardware.workers;
  Placement placement = place(spec, options.engine, options.ranks, options.replicas, workers);
  Json replicas = Json::array();
  for (const PlacedReplica& replica : placement.replicas) {
    const ReplicaReport report(spec, options, replica);
    if (std::string refusal = report.refusal(); refusal.empty()) {
      replicas.push_back(report.json());
    } else {
      placement.shortfall = std::move(refusal);
      for (const PlacedRank& rank : replica.ranks) placement.spares.push_back(rank.candidate);
    }
  }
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
