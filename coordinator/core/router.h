#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "coordinator/core/cluster_options.h"
#include "coordinator/core/commands.h"
#include "coordinator/core/prefix_index.h"
#include "coordinator/core/replica.h"
#include "coordinator/core/replica_loads.h"
#include "coordinator/core/request_record.h"

namespace lockstep {

// A request that was running as this many replicas died may be the cause, and is failed. Its last
// try is on a replica of its own.
inline constexpr int kMaxDeaths = 3;

// The live requests. Each is either queued or on one replica.
class Router {
 public:
  // All three must outlive this.
  Router(const ClusterOptions& options, const Replicas& replicas, Commands& commands);

  // A leader is sent it ahead of the first request with a grammar on its stream.
  void use_vocabulary(std::shared_ptr<const TokenBytes> tokens) { vocabulary_ = std::move(tokens); }
  void end_stream(WorkerId worker) { have_vocabulary_.erase(worker); }

  Result<RequestId> admit(Request request);
  void cancel(RequestId id);

  // Passes an update on to its client, unless the request is not on that replica.
  void relay(Epoch epoch, RequestUpdate update);

  // Takes back the requests of a replica that has ended.
  void recall(Epoch epoch);

  // Looks for replicas that have loaded or begun to leave, and then dispatches.
  void route();

  // Moves queued requests, oldest first, to replicas that have room. Unlike route(), it does not
  // visit every replica.
  void dispatch();

  // Fails the requests that have gone too long without any replica that suits them.
  void expire(Instant now);

  // The family for which the oldest of those requests is waiting, as of the last expire().
  const std::optional<std::string>& awaited_family() const { return awaited_family_; }

  int live() const { return static_cast<int>(requests_.size()); }
  int queued() const { return static_cast<int>(queue_.size() + suspects_.size()); }
  size_t load(Epoch epoch) const;

 private:
  using Load = ReplicaLoads::Load;

  struct Entry {
    RequestRecord record;
    Epoch epoch = kNoEpoch;     // none while queued
    Epoch reserved = kNoEpoch;  // the replica that is emptying for it, or runs it alone
    bool replayed = false;
    int deaths = 0;
    std::optional<Instant> stranded_since;
  };

  void dispatch_queue();
  void dispatch_suspects();
  const Load& prefer_cached(const Load& least, const RequestRecord& record,
                            std::span<const PrefixMark> marks) const;
  void start(RequestId id, const Load& load, std::span<const PrefixMark> marks);
  std::vector<PrefixMark> marks_of(const RequestRecord& record) const;
  void remember(Epoch epoch, std::span<const PrefixMark> marks);
  void release(Entry& entry);
  void fail(RequestId id, Error error);
  void forget(RequestId id);

  const ClusterOptions& options_;
  const Replicas& replicas_;
  Commands& commands_;
  // A replica holds a second batch in waiting, so that no step waits for the coordinator. The rest
  // stay here, for whichever replica frees up first.
  const int room_;
  std::unordered_map<RequestId, Entry> requests_;
  // The queue, in two parts under one bound. Ids ascend with arrival, so replays come first.
  std::set<RequestId> queue_;
  std::set<RequestId> suspects_;  // to be run alone
  ReplicaLoads loads_;
  PrefixIndex prefixes_;
  std::shared_ptr<const TokenBytes> vocabulary_;
  std::set<WorkerId> have_vocabulary_;
  std::optional<std::string> awaited_family_;
  bool changed_ = false;  // since the last dispatch
  RequestId last_id_ = 0;
};

}  // namespace lockstep
