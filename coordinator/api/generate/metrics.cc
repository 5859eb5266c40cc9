#include "coordinator/api/generate/metrics.h"

#include <fmt/compile.h>
#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace lockstep {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

// In the order of Outcome.
constexpr std::array kOutcomeNames = {"completed", "cancelled", "invalid", "refused", "failed"};

prometheus::Counter& add_counter(prometheus::Registry& registry, const char* name,
                                 const char* help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add({});
}

prometheus::Histogram& add_latency(prometheus::Registry& registry, const char* name,
                                   const char* help) {
  const prometheus::Histogram::BucketBoundaries seconds = {
      0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.25,
      0.5,   1,      2.5,   5,      10,   30,    60,    120,  300,   600};
  return prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add({}, seconds);
}

// A series whose value is kept elsewhere, and read at each scrape.
MetricFamily sample(MetricType type, const char* name, const char* help, auto value) {
  prometheus::ClientMetric metric;
  metric.counter.value = metric.gauge.value = static_cast<double>(value);
  return {name, help, type, {metric}};
}

std::vector<MetricFamily> sample_cluster(const ClusterView& cluster, int open_requests) {
  constexpr auto kGauge = MetricType::Gauge;
  constexpr auto kCounter = MetricType::Counter;
  const EngineStats& engine = cluster.engine;
  const auto drafted = static_cast<double>(std::max<int64_t>(engine.drafted_tokens, 1));
  return {
      sample(kGauge, "lockstep_ready", "1 when a request would be served.", cluster.ready),
      sample(kGauge, "lockstep_workers", "Connected workers.", cluster.workers),
      sample(kGauge, "lockstep_replicas_ready", "Replicas that serve.", cluster.ready_replicas),
      sample(kGauge, "lockstep_replicas_forming", "Replicas that load or connect.",
             cluster.forming_replicas),
      sample(kGauge, "lockstep_replicas_draining", "Replicas that end once idle.",
             cluster.draining_replicas),
      sample(kGauge, "lockstep_replicas_short", "1 when a wanted replica cannot be placed.",
             !cluster.shortfall.empty()),
      sample(kGauge, "lockstep_workers_spare", "Workers in no replica.", cluster.spares),
      sample(kCounter, "lockstep_failovers_total", "Replicas lost while they served.",
             cluster.failovers),
      sample(kCounter, "lockstep_replays_total", "Choices taken back from a lost replica.",
             cluster.replays),
      sample(kGauge, "lockstep_requests_open", "Client requests not yet answered in full.",
             open_requests),
      sample(kGauge, "lockstep_sequences_running", "Choices in a batch.", engine.running),
      sample(kGauge, "lockstep_sequences_waiting", "Choices that wait for a place in a batch.",
             cluster.queued + engine.waiting),
      sample(kGauge, "lockstep_kv_pages", "KV cache pages.", engine.pages),
      sample(kGauge, "lockstep_kv_pages_in_use", "KV cache pages that live choices hold.",
             engine.pages_in_use),
      sample(kCounter, "lockstep_steps_total", "Engine steps.", engine.steps),
      sample(kCounter, "lockstep_preemptions_total", "Choices that had to give up their pages.",
             engine.preemptions),
      sample(kCounter, "lockstep_prefix_cache_queried_tokens_total",
             "Tokens looked up in the prefix cache.", engine.prefix_queried_tokens),
      sample(kCounter, "lockstep_prefix_cache_hit_tokens_total",
             "Tokens found in the prefix cache.", engine.prefix_hit_tokens),
      sample(kCounter, "lockstep_draft_runs_total", "Times that a choice took drafts into a step.",
             engine.draft_runs),
      sample(kCounter, "lockstep_drafted_tokens_total", "Guessed tokens that steps checked.",
             engine.drafted_tokens),
      sample(kCounter, "lockstep_accepted_drafts_total", "Guessed tokens that were right.",
             engine.accepted_drafts),
      sample(kGauge, "lockstep_draft_acceptance_ratio",
             "The share of all guessed tokens so far that were right, 0 to 1.",
             static_cast<double>(engine.accepted_drafts) / drafted),
  };
}

// What the Gateway API Inference Extension's endpoint picker routes by. Despite its name, the last
// is a fraction.
std::vector<MetricFamily> sample_for_gateways(const ClusterView& cluster,
                                              const std::string& model) {
  constexpr auto kGauge = MetricType::Gauge;
  const EngineStats& engine = cluster.engine;
  const auto pages = static_cast<double>(std::max<int64_t>(engine.pages, 1));
  std::vector<MetricFamily> gauges = {
      sample(kGauge, "vllm:num_requests_running", "Choices in a batch.", engine.running),
      sample(kGauge, "vllm:num_requests_waiting", "Choices that wait for a place in a batch.",
             cluster.queued + engine.waiting),
      sample(kGauge, "vllm:kv_cache_usage_perc", "The share of KV cache pages in use, 0 to 1.",
             static_cast<double>(engine.pages_in_use) / pages),
  };
  for (MetricFamily& gauge : gauges) gauge.metric.front().label = {{"model_name", model}};
  return gauges;
}

TrafficTotals::Waits waits_of(const prometheus::Histogram& latency) {
  const prometheus::ClientMetric::Histogram sums = latency.Collect().histogram;
  return {static_cast<int64_t>(sums.sample_count), sums.sample_sum};
}

// A scrape runs on the thread that streams tokens, and there may be tens of thousands of these
// series. prometheus-cpp would allocate labels for each, and print it through an ostream.
std::string render_experts(std::span<const LayerTotals> layers) {
  if (layers.empty()) return {};
  fmt::memory_buffer text;
  const fmt::appender out(text);
  const auto begin_counter = [&](const char* name, const char* help) {
    fmt::format_to(out, "# HELP {0} {1}\n# TYPE {0} counter\n", name, help);
  };
  begin_counter("lockstep_expert_tokens_total", "Tokens that were routed to an expert.");
  for (const LayerTotals& totals : layers) {
    for (int expert = 0; const int64_t tokens : totals.tokens) {
      fmt::format_to(out,
                     FMT_COMPILE("lockstep_expert_tokens_total{{layer=\"{}\",expert=\"{}\"}} {}\n"),
                     totals.layer, expert++, tokens);
    }
  }
  begin_counter("lockstep_expert_reads_total", "Times that a step read one of a layer's experts.");
  for (const LayerTotals& totals : layers) {
    fmt::format_to(out, "lockstep_expert_reads_total{{layer=\"{}\"}} {}\n", totals.layer,
                   totals.reads);
  }
  return fmt::to_string(text);
}

}  // namespace

const char* name_of(Outcome outcome) { return kOutcomeNames[static_cast<size_t>(outcome)]; }

struct ApiMetrics::Series {
  prometheus::Registry registry;
  std::array<prometheus::Counter*, kOutcomeNames.size()> requests{};
  prometheus::Counter& prompt_tokens =
      add_counter(registry, "lockstep_prompt_tokens_total", "Prompt tokens, as in usage.");
  prometheus::Counter& cached_tokens =
      add_counter(registry, "lockstep_cached_tokens_total", "Cached prompt tokens, as in usage.");
  prometheus::Counter& generated_tokens =
      add_counter(registry, "lockstep_generation_tokens_total", "Generated tokens, as in usage.");
  prometheus::Histogram& queue = add_latency(registry, "lockstep_queue_time_seconds",
                                             "From a choice's submission to its first step.");
  prometheus::Histogram& first_token = add_latency(registry, "lockstep_time_to_first_token_seconds",
                                                   "From arrival to a choice's first token.");
  prometheus::Histogram& next_token =
      add_latency(registry, "lockstep_inter_token_latency_seconds", "Between a choice's tokens.");
  prometheus::Histogram& duration = add_latency(registry, "lockstep_request_duration_seconds",
                                                "From arrival to a completed request's end.");
};

ApiMetrics::ApiMetrics(std::string model_name, MetricsOptions options)
    : model_name_(std::move(model_name)),
      options_(std::move(options)),
      series_(std::make_unique<Series>()) {
  auto& requests = prometheus::BuildCounter()
                       .Name("lockstep_requests_total")
                       .Help("Generation requests that ended.")
                       .Register(series_->registry);
  for (size_t i = 0; i < kOutcomeNames.size(); ++i) {
    series_->requests[i] = &requests.Add({{"outcome", kOutcomeNames[i]}});
  }
}

ApiMetrics::~ApiMetrics() = default;

void ApiMetrics::count_request(Outcome outcome, Seconds duration) {
  series_->requests[static_cast<size_t>(outcome)]->Increment();
  if (outcome == Outcome::kCompleted) series_->duration.Observe(duration.count());
}

void ApiMetrics::count_prompt_tokens(int64_t tokens) {
  series_->prompt_tokens.Increment(static_cast<double>(tokens));
}

void ApiMetrics::count_cached_tokens(int64_t tokens) {
  series_->cached_tokens.Increment(static_cast<double>(tokens));
}

void ApiMetrics::count_generated_tokens(int64_t tokens) {
  series_->generated_tokens.Increment(static_cast<double>(tokens));
}

void ApiMetrics::time_queue(Seconds wait) { series_->queue.Observe(wait.count()); }

void ApiMetrics::time_first_token(Seconds wait) { series_->first_token.Observe(wait.count()); }

void ApiMetrics::time_next_token(Seconds wait) { series_->next_token.Observe(wait.count()); }

TrafficTotals ApiMetrics::totals() const {
  return {.prompt_tokens = static_cast<int64_t>(series_->prompt_tokens.Value()),
          .generated_tokens = static_cast<int64_t>(series_->generated_tokens.Value()),
          .first_token = waits_of(series_->first_token),
          .next_token = waits_of(series_->next_token)};
}

std::string ApiMetrics::render(const ClusterView& cluster, std::span<const LayerTotals> experts,
                               int open_requests) const {
  const prometheus::TextSerializer serializer;
  std::string text = serializer.Serialize(sample_cluster(cluster, open_requests)) +
                     serializer.Serialize(series_->registry.Collect()) + render_experts(experts);
  if (options_.vllm_names) text += serializer.Serialize(sample_for_gateways(cluster, model_name_));
  if (options_.more) text += options_.more();
  return text;
}

}  // namespace lockstep
