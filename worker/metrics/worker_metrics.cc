#include "worker/metrics/worker_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <atomic>
#include <mutex>
#include <utility>

namespace lockstep {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;
using Seconds = std::chrono::duration<double>;

// A GPU's decode steps take 2 to 50 ms, so those buckets are close.
Histogram& add_step_times(Family<Histogram>& family, const char* phase) {
  return family.Add({{"phase", phase}},
                    Histogram::BucketBoundaries{0.001, 0.002, 0.003, 0.004, 0.005, 0.0075, 0.01,
                                                0.015, 0.02,  0.03,  0.05,  0.075, 0.1,    0.25,
                                                0.5,   1,     2.5,   5,     10,    30});
}

void add(Counter& counter, int64_t amount) { counter.Increment(static_cast<double>(amount)); }

struct LinkSeries {
  Counter* exchanges = nullptr;
  Counter* bytes = nullptr;
  Counter* unsized_bytes = nullptr;
  std::atomic<Counter*> seconds = nullptr;  // null unless exchanges can be timed
};

prometheus::Labels transport_label(int index) {
  return {{"transport", name_of(static_cast<Transport>(index))}};
}

}  // namespace

struct WorkerMetrics::Series {
  Family<Counter>& counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  Family<Gauge>& gauges(const char* name, const char* help) {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
  }

  prometheus::Registry registry;

  Gauge& serving = gauges("lockstep_worker_serving", "1 while it is a rank of a replica.").Add({});
  Family<Gauge>& memory =
      gauges("lockstep_worker_memory_bytes", "Device memory, by what it holds.");
  Gauge& weight_memory = memory.Add({{"kind", "weights"}});
  Gauge& cache_memory = memory.Add({{"kind", "kv_cache"}});

  Family<Histogram>& step_times = prometheus::BuildHistogram()
                                      .Name("lockstep_worker_step_seconds")
                                      .Help("A step's time, less what overlaps the step before.")
                                      .Register(registry);
  Histogram& decode_time = add_step_times(step_times, "decode");
  Histogram& prefill_time = add_step_times(step_times, "prefill");
  Counter& graph_steps =
      counters("lockstep_worker_graph_steps_total", "Steps that replayed a graph.").Add({});
  Counter& tokens = counters("lockstep_worker_computed_tokens_total",
                             "Tokens computed, counted by one rank of an attention group.")
                        .Add({});

  Family<Counter>& reads =
      counters("lockstep_worker_read_bytes_total", "The least that steps had to read.");
  Counter& weight_reads = reads.Add({{"kind", "weights"}});
  Counter& expert_reads = reads.Add({{"kind", "experts"}});
  Counter& cache_reads = reads.Add({{"kind", "kv_cache"}});

  std::array<LinkSeries, kTransportKinds> links;  // that of kAuto is not used

  Family<Gauge>& plan = gauges("lockstep_worker_plan_info", "What was chosen for this rank.");
  std::mutex plan_mutex;
  std::vector<Gauge*> choices;
};

WorkerMetrics::WorkerMetrics() : series_(std::make_unique<Series>()) {
  auto& exchanges =
      series_->counters("lockstep_worker_transport_exchanges_total", "Exchanges with other ranks.");
  auto& bytes =
      series_->counters("lockstep_worker_transport_bytes_total", "Payload sent to other ranks.");
  auto& unsized = series_->counters("lockstep_worker_transport_unsized_bytes_total",
                                    "The room of sent messages whose size only the GPU knows.");
  for (int i = 1; i < kTransportKinds; ++i) {
    series_->links[i].exchanges = &exchanges.Add(transport_label(i));
    series_->links[i].bytes = &bytes.Add(transport_label(i));
    series_->links[i].unsized_bytes = &unsized.Add(transport_label(i));
  }
}

WorkerMetrics::~WorkerMetrics() = default;

void WorkerMetrics::set_device(const DeviceInfo& device, bool times_links) {
  series_->gauges("lockstep_worker_device_memory_bytes", "All the memory of the worker's device.")
      .Add({{"device", device.name}, {"family", device.family}})
      .Set(static_cast<double>(device.memory_bytes));
  if (!times_links) return;
  auto& seconds = series_->counters("lockstep_worker_transport_seconds_total",
                                    "Time in exchanges, with the wait for slower ranks.");
  for (int i = 1; i < kTransportKinds; ++i) {
    series_->links[i].seconds = &seconds.Add(transport_label(i));
  }
}

void WorkerMetrics::set_weight_bytes(int64_t bytes) {
  series_->weight_memory.Set(static_cast<double>(bytes));
}

void WorkerMetrics::begin_serving(const EngineInfo& info, std::vector<PlannedChoice> choices) {
  const std::lock_guard lock(series_->plan_mutex);
  for (PlannedChoice& each : choices) {
    Gauge& gauge = series_->plan.Add(
        {{"subject", std::move(each.subject)}, {"choice", std::move(each.choice)}});
    if (gauge.Value() == 0) series_->choices.push_back(&gauge);  // else it is a repeat
    gauge.Set(1);
  }
  series_->cache_memory.Set(static_cast<double>(info.cache_bytes));
  series_->serving.Set(1);
}

void WorkerMetrics::end_serving() {
  const std::lock_guard lock(series_->plan_mutex);
  series_->serving.Set(0);
  series_->cache_memory.Set(0);
  for (Gauge* const gauge : std::exchange(series_->choices, {})) series_->plan.Remove(gauge);
}

void WorkerMetrics::count_step(const StepRecord& step) {
  Series& series = *series_;
  (step.decode ? series.decode_time : series.prefill_time).Observe(Seconds(step.time).count());
  if (step.replayed) series.graph_steps.Increment();
  add(series.tokens, step.tokens);
  add(series.weight_reads, step.weight_bytes);
  add(series.cache_reads, step.cache_bytes);
  for (int i = 1; i < kTransportKinds; ++i) {
    const LinkUse& use = step.links[i];
    if (use.exchanges == 0) continue;
    const LinkSeries& link = series.links[i];
    add(*link.exchanges, use.exchanges);
    add(*link.bytes, use.bytes);
    add(*link.unsized_bytes, use.unsized_bytes);
    if (Counter* const seconds = link.seconds) seconds->Increment(Seconds(use.time).count());
  }
}

void WorkerMetrics::count_expert_bytes(int64_t bytes) { add(series_->expert_reads, bytes); }

std::string WorkerMetrics::render() const {
  return prometheus::TextSerializer().Serialize(series_->registry.Collect());
}

}  // namespace lockstep
