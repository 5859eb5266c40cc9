#include <utility>

#include "coordinator/api/grpc/services.h"
#include "coordinator/api/grpc/status_json.h"
#include "coordinator/api/grpc/unary.h"
#include "lockstep/v1/cluster_status.pb.h"
#include "proto/status_json.h"

namespace lockstep {
namespace {

void write(const ReplicaStatus& status, v1::ReplicaStatus& out) {
  const Replica& replica = status.replica;
  out.set_index(replica.index);
  out.set_epoch(static_cast<uint32_t>(replica.epoch));
  out.set_phase(replica.phase());
  for (const WorkerId id : replica.ranks) out.add_workers(static_cast<uint32_t>(id));
  out.set_device_family(replica.family);
  if (replica.info) {
    if (replica.ranks.size() > 1) out.set_transport(name_of(replica.info->transport));
    out.set_max_model_len(replica.info->max_model_len);
  }
  out.set_requests(status.requests);
  out.set_running(replica.stats.running);
  out.set_kv_pages(static_cast<uint32_t>(replica.stats.pages));
  out.set_kv_pages_in_use(static_cast<uint32_t>(replica.stats.pages_in_use));
  out.set_drafted_tokens(static_cast<uint64_t>(replica.stats.drafted_tokens));
  out.set_accepted_drafts(static_cast<uint64_t>(replica.stats.accepted_drafts));
}

void write(const WorkerStatus& worker, Parallelism parallelism, v1::WorkerStatus& out) {
  out.set_id(static_cast<uint32_t>(worker.id));
  out.set_host(worker.host);
  out.set_pid(worker.pid);
  out.set_device(worker.device.name);
  out.set_device_id(worker.device.id);
  out.set_device_family(worker.device.family);
  out.set_memory_mib(static_cast<uint32_t>(worker.device.memory_bytes >> 20));
  out.set_state(worker.state);
  if (worker.holds) out.set_holds_rank(worker.holds->rank);
  if (worker.replica) {
    out.set_replica(*worker.replica);
    out.set_rank(out.holds_rank());
    out.set_attention_group(out.rank() / parallelism.tensor);
  }
  if (worker.experts.size() > 0) {
    out.mutable_experts()->set_first(static_cast<int>(worker.experts.begin));
    out.mutable_experts()->set_count(static_cast<int>(worker.experts.size()));
  }
  if (worker.weight_bytes) out.set_weight_bytes(*worker.weight_bytes);
}

void write(const ClusterStatus& status, v1::StatusResponse& out) {
  const ClusterView& view = status.view;
  out.set_ready(view.ready);
  out.set_phase(view.phase);
  out.set_model(status.model);
  out.set_build(view.build);
  out.set_tensor_parallel_size(status.parallelism.tensor);
  out.set_expert_parallel_size(status.parallelism.expert);
  out.set_data_parallel_size(status.wanted_replicas);
  out.set_shortfall(view.shortfall);
  out.set_queued_requests(view.queued);
  out.set_failovers(static_cast<uint32_t>(view.failovers));
  out.set_replays(static_cast<uint32_t>(view.replays));
  for (const ReplicaStatus& replica : status.replicas) write(replica, *out.add_replicas());
  for (const WorkerStatus& worker : status.workers) {
    write(worker, status.parallelism, *out.add_workers());
  }
}

}  // namespace

Result<std::string> status_json(const ClusterStatus& status) {
  v1::StatusResponse response;
  write(status, response);
  return to_json(response);
}

RpcService status_service(std::function<ClusterStatus()> source) {
  const auto answer = [source = std::move(source)](const v1::StatusRequest&,
                                                   v1::StatusResponse& out) {
    write(source(), out);
    return Status();
  };
  return {"lockstep.v1.Cluster",
          {unary_method<v1::StatusRequest, v1::StatusResponse>("Status", answer)}};
}

}  // namespace lockstep
