// A worker's series against figures worked out from the model's sizes, both with direct launches
// and with graphs and two steps in flight.

#include <sstream>
#include <thread>

#include "tests/kernels/devices/devices.h"
#include "tests/kernels/plan/cards.h"
#include "tests/worker/engine/queued_replica.h"
#include "tests/worker/engine/recurrent_model.h"
#include "worker/engine/planned_choices.h"
#include "worker/metrics/merge.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::Not;
using Clock = std::chrono::steady_clock;
using Ranks = std::vector<const WorkerMetrics*>;

constexpr int kWeightBytes = 2;
constexpr int kValueBytes = 4;  // of a CPU's activations and cache

// The sum of the series that begin with `start`.
double total(const Ranks& ranks, const std::string& start) {
  double sum = 0;
  for (const WorkerMetrics* rank : ranks) {
    std::istringstream text(rank->render());
    for (std::string line; std::getline(text, line);) {
      if (line.starts_with("lockstep_worker_" + start))
        sum += std::stod(line.substr(line.rfind(' ')));
    }
  }
  return sum;
}

Ranks ranks_of(const LocalReplica& replica) {
  Ranks ranks;
  for (const WorkerMetrics& metrics : replica.metrics) ranks.push_back(&metrics);
  return ranks;
}

Ranks ranks_of(const QueuedReplica& replica) {
  Ranks ranks;
  for (const QueuedRank& rank : replica.ranks) ranks.push_back(&rank.metrics);
  return ranks;
}

void serve_queued(QueuedReplica& replica, const Request& request) {
  replica.leader->submit(request);
  replica.run();
  replica.audience.await(1);
}

constexpr int kPrompt = 60;
constexpr int kSteps = 20;  // which take it past the window of 70

void expect_dense_figures(const Ranks& ranks, Clock::duration elapsed) {
  constexpr int kTokens = kPrompt + kSteps - 1;
  EXPECT_EQ(total(ranks, "computed_tokens_total"), kTokens);
  EXPECT_EQ(total(ranks, R"(step_seconds_count{phase="prefill"})"), 2);
  EXPECT_EQ(total(ranks, R"(step_seconds_count{phase="decode"})"), 2 * (kSteps - 1));
  for (const WorkerMetrics* rank : ranks) {
    EXPECT_GT(total({rank}, "step_seconds_sum"), 0);
    EXPECT_LE(total({rank}, "step_seconds_sum"), std::chrono::duration<double>(elapsed).count());
  }

  // Four gathers in each of three layers, and a nomination from each rank.
  EXPECT_EQ(total(ranks, "transport_exchanges_total"), 2 * kSteps * (3 * 4 + 1));
  EXPECT_EQ(total(ranks, R"(transport_bytes_total{transport="ucx"})"),
            (kTokens * 3 * (448 + 192 + 320 + 192) + kSteps * 2 * 2) * kValueBytes);

  constexpr int kLayerWeights = 192 * ((448 + 2 * 64) + 448 + 3 * 320);
  EXPECT_EQ(total(ranks, R"(read_bytes_total{kind="weights"})"),
            kSteps * (3 * kLayerWeights + 1003 * 192) * kWeightBytes);
  int positions = 3 * kPrompt;
  for (int seen = kPrompt + 1; seen <= kTokens; ++seen) positions += 2 * seen + std::min(seen, 70);
  EXPECT_EQ(total(ranks, R"(read_bytes_total{kind="kv_cache"})"), positions * 2 * 64 * kValueBytes);
}

TEST(WorkerSeries, GraphsAndDirectLaunchesCountAlike) {
  const Request request = greedy({small_request(1, kPrompt, kSteps)}).front();
  LocalReplica direct("cpu", {2, 1});
  auto began = Clock::now();
  direct.serve({request});
  expect_dense_figures(ranks_of(direct), Clock::now() - began);
  EXPECT_EQ(total(ranks_of(direct), "graph_steps_total"), 0);

  QueuedReplica queued(small_spec(), small_options(), {2, 1});
  began = Clock::now();
  serve_queued(queued, request);
  expect_dense_figures(ranks_of(queued), Clock::now() - began);
  EXPECT_EQ(total(ranks_of(queued), "graph_steps_total"), 2 * (kSteps - 1));
}

TEST(WorkerSeries, ARecurrentStateIsReadOnceAStep) {
  QueuedReplica replica(siso_spec(), small_options(), {2, 1});
  serve_queued(replica, small_request(1, 1, kSteps));
  const Ranks ranks = ranks_of(replica);
  EXPECT_EQ(total(ranks, R"(step_seconds_count{phase="prefill"})"), 2);
  EXPECT_EQ(total(ranks, R"(read_bytes_total{kind="kv_cache"})"),
            (kSteps - 1) * 2 * 6 * (32 * 64 + 64 + 32 + 32) * 4);  // layers, heads, floats
}

TEST(WorkerSeries, AGpuNamesItsScanKernels) {
  const auto engine =
      must(SmallEngine::start(small_options(), *shared_backend("cpu"), siso_spec()));
  const Findings none;
  const CardFacts card{kH100, {kH100, {}, none}};
  WorkerMetrics metrics;
  metrics.begin_serving({}, planned_choices(engine->model, {.card = card}));
  EXPECT_THAT(metrics.render(), HasSubstr(R"(choice="tensor-core+tensor-core",subject="scan")"));
}

TEST(WorkerSeries, EachRankCountsItsPartOfTheChosenExperts) {
  constexpr int kExpected = 5 * 2 * 2 * (3 * 192 * 128) * kWeightBytes;  // steps, layers, experts
  QueuedReplica replica(softmax_experts_spec(), small_options(), {4, 2});
  serve_queued(replica, small_request(1, 1, 5));
  const auto read = [&] { return total(ranks_of(replica), R"(read_bytes_total{kind="experts"})"); };
  const auto deadline = Clock::now() + std::chrono::seconds(60);
  while (read() < kExpected && Clock::now() < deadline)
    std::this_thread::sleep_for(kIdlePulse / 10);
  EXPECT_EQ(read(), kExpected);
  EXPECT_GT(total(ranks_of(replica), "transport_unsized_bytes_total"), 0);
  EXPECT_EQ(total(ranks_of(replica), "step_seconds_count"), 4 * 5) << "idle pulses are no steps";
}

TEST(WorkerSeries, TotalsOutliveAReplicaAndItsGaugesDoNot) {
  LocalReplica replica("cpu", {1, 1});
  const Ranks ranks = ranks_of(replica);
  replica.serve({small_request(1, 3, 2)});
  replica.form();
  EXPECT_EQ(total(ranks, "serving"), 1);
  EXPECT_EQ(total(ranks, R"(plan_info{choice="direct",subject="decode"})"), 1);
  replica.ranks.clear();
  for (const char* gauge : {"serving", "plan_info", R"(memory_bytes{kind="kv_cache"})"}) {
    EXPECT_EQ(total(ranks, gauge), 0) << gauge;
  }
  EXPECT_EQ(total(ranks, "computed_tokens_total"), 4);
}

TEST(WorkerSeries, AGpuHasItsKernelsAndNoTimeInExchanges) {
  const auto engine =
      must(SmallEngine::start(small_options(), *shared_backend("cpu"), softmax_experts_spec()));
  const MatmulShape shape{.outputs = 4096, .inputs = 14336, .role = MatmulRole::kDown};
  engine->model.matmuls = {{shape, 2048}};
  const auto series_on = [&](const GpuFacts& gpu) {
    const Findings none;
    const CardFacts card{gpu, {gpu, {}, none}};
    WorkerMetrics metrics;
    metrics.set_device({}, false);
    metrics.begin_serving({}, planned_choices(engine->model, {.graphs = true, .card = card}));
    return metrics.render();
  };
  EXPECT_THAT(series_on(kH100),
              AllOf(HasSubstr("decode-mma/64/bf16"), HasSubstr("vector from 1 tokens"),
                    HasSubstr("grouped from 29 tokens"), Not(HasSubstr("transport_seconds"))));
  EXPECT_THAT(series_on(kH100), AllOf(HasSubstr("bf16, 1 tokens: vector (heuristic)"),
                                      HasSubstr("bf16, 2048 tokens: matrix")));
  EXPECT_THAT(series_on(kA100),
              AllOf(HasSubstr("vector from 1 tokens"), Not(HasSubstr("grouped"))));
}

TEST(WorkerSeries, MergingKeepsFamiliesTogether) {
  const WorkerScrape scrapes[] = {
      {0, "# HELP a A.\n# TYPE a gauge\na 1\n# TYPE b histogram\nb_sum{x=\"y z\"} 2\n"},
      {1, ""},
      {2, "# TYPE b histogram\nb_sum{x=\"y z\"} 3\n# HELP a A.\n# TYPE a gauge\na 4"}};
  EXPECT_EQ(
      merge_worker_metrics(scrapes),
      "# HELP a A.\n# TYPE a gauge\na{worker=\"0\"} 1\na{worker=\"2\"} 4\n"
      "# TYPE b histogram\nb_sum{worker=\"0\",x=\"y z\"} 2\nb_sum{worker=\"2\",x=\"y z\"} 3\n");
}

}  // namespace
}  // namespace lockstep
