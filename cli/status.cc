#include "cli/status.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "base/byte_size.h"
#include "cli/inference_client.h"
#include "proto/status_json.h"

namespace lockstep {
namespace {

using Row = std::vector<std::string>;
using std::to_string;

// Prints nothing if there is only the heading.
void print_table(const std::vector<Row>& rows) {
  if (rows.size() == 1) return;
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  fmt::print("\n");
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) fmt::print("{:{}}  ", row[i], widths[i]);
    fmt::print("{}\n", row.back());
  }
}

std::vector<Row> replica_rows(const v1::StatusResponse& status) {
  std::vector<Row> rows{{"REPLICA", "EPOCH", "PHASE", "WORKERS", "TRANSPORT", "CONTEXT", "REQUESTS",
                         "RUNNING", "KV PAGES"}};
  for (const v1::ReplicaStatus& r : status.replicas()) {
    rows.push_back({to_string(r.index()), to_string(r.epoch()), r.phase(),
                    fmt::format("{}", fmt::join(r.workers(), ",")),
                    r.transport().empty() ? "-" : r.transport(), to_string(r.max_model_len()),
                    to_string(r.requests()), to_string(r.running()),
                    fmt::format("{}/{}", r.kv_pages_in_use(), r.kv_pages())});
  }
  return rows;
}

// "1", "32-63"
Row expert_cells(const v1::WorkerStatus& w) {
  if (!w.has_experts()) return {"-", "-"};
  const int first = w.experts().first();
  return {to_string(w.attention_group()),
          fmt::format("{}-{}", first, first + w.experts().count() - 1)};
}

std::vector<Row> worker_rows(const v1::StatusResponse& status) {
  constexpr int kExpertsColumn = 4;
  const bool routed = std::ranges::any_of(status.workers(), &v1::WorkerStatus::has_experts);
  std::vector<Row> rows;
  const auto add = [&](Row row, const Row& experts) {
    if (routed) row.insert(row.begin() + kExpertsColumn, experts.begin(), experts.end());
    rows.push_back(std::move(row));
  };
  const auto size = [](auto bytes) {
    return fmt::format("{}", ByteSize{static_cast<int64_t>(bytes)});
  };
  add({"WORKER", "STATE", "REPLICA", "RANK", "HOST", "PID", "WEIGHTS", "MEMORY", "DEVICE"},
      {"GROUP", "EXPERTS"});
  for (const v1::WorkerStatus& w : status.workers()) {
    add({to_string(w.id()), w.state(), w.has_replica() ? to_string(w.replica()) : "-",
         w.has_rank() ? to_string(w.rank()) : "-", w.host(), to_string(w.pid()),
         w.has_weight_bytes() ? size(w.weight_bytes()) : "-", size(int64_t{w.memory_mib()} << 20),
         fmt::format("{} ({})", w.device(), w.device_family())},
        expert_cells(w));
  }
  return rows;
}

void print_text(const v1::StatusResponse& status) {
  const auto serving = std::ranges::count(status.replicas(), "serving", &v1::ReplicaStatus::phase);
  const auto spares = std::ranges::count(status.workers(), "spare", &v1::WorkerStatus::state);
  fmt::print("model     {}\nphase     {}\n", status.model(), status.phase());
  fmt::print("replicas  {} of {} serving, {} rank(s) each; {} failover(s)\n", serving,
             status.data_parallel_size(),
             std::max(status.tensor_parallel_size(), status.expert_parallel_size()),
             status.failovers());
  fmt::print("workers   {}, of which {} spare\n", status.workers_size(), spares);
  fmt::print("requests  {} queued; {} replayed\n", status.queued_requests(), status.replays());
  if (!status.shortfall().empty()) fmt::print("needs     {}\n", status.shortfall());
  print_table(replica_rows(status));
  print_table(worker_rows(status));
}

Status print_json(const v1::StatusResponse& status) {
  LS_ASSIGN(const std::string json, to_json(status));
  fmt::print("{}\n", json);
  return {};
}

}  // namespace

Status run_status(const StatusOptions& options) {
  LS_ASSIGN(const auto client, InferenceClient::create(options.client));
  LS_ASSIGN(const v1::StatusResponse status, client->cluster_status());
  if (options.json) return print_json(status);
  print_text(status);
  return {};
}

}  // namespace lockstep
