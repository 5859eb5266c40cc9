#pragma once

#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "coordinator/core/cluster_options.h"
#include "coordinator/core/commands.h"
#include "coordinator/core/replica.h"
#include "coordinator/core/request_record.h"

namespace lockstep {

// A request that was on this many replicas as they died may be the cause, and is failed.
inline constexpr int kMaxDeaths = 3;

// The live requests. Each is either in the one queue or on one replica.
class Router {
 public:
  // All three must outlive this.
  Router(const ClusterOptions& options, const Replicas& replicas, Commands& commands);

  Result<RequestId> admit(Request request);
  void cancel(RequestId id);

  // Passes an update on to its client, unless the request is not on that replica.
  void relay(Epoch epoch, RequestUpdate update);

  // Takes back the requests of a replica that has ended.
  void recall(Epoch epoch);

  // Moves queued requests, oldest first, to the least loaded replicas that have room.
  void route();

  // Fails the requests that have gone too long without any replica that suits them.
  void expire(Instant now);

  int live() const { return static_cast<int>(requests_.size()); }
  int queued() const { return static_cast<int>(queue_.size()); }
  size_t load(Epoch epoch) const;

 private:
  struct Entry {
    RequestRecord record;
    Epoch epoch = kNoEpoch;  // none while queued
    int deaths = 0;
    std::optional<Instant> stranded_since;
  };

  bool has_room(const Replica& replica) const;
  const Replica* choose(const RequestRecord& record) const;
  void fail(RequestId id, Error error);
  void forget(RequestId id);

  const ClusterOptions& options_;
  const Replicas& replicas_;
  Commands& commands_;
  std::unordered_map<RequestId, Entry> requests_;
  std::set<RequestId> queue_;  // ids ascend with arrival, so replays come first
  std::map<Epoch, std::set<RequestId>> placed_;
  RequestId last_id_ = 0;
};

}  // namespace lockstep
