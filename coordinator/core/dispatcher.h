#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/engine.h"
#include "base/error.h"
#include "base/request.h"

namespace lockstep {

struct ClusterView {
  bool ready = false;     // a request submitted now would be served
  std::string phase;      // "waiting for workers", "loading weights", "serving", "draining"
  int max_model_len = 0;  // 0 until a replica has been ready
  // These four are what the bits depend on.
  std::string build;
  std::string device_family;  // empty until a replica has been ready
  std::string arithmetic;     // "exact", "fast-q8_0-kv_e4m3"
  std::string checkpoint;     // its fingerprint; empty until a replica has loaded
  int workers = 0;
  int spares = 0;
  int ready_replicas = 0;
  int forming_replicas = 0;
  int draining_replicas = 0;
  std::string shortfall;  // why a replica that is wanted cannot be placed
  int64_t failovers = 0;  // replicas that were lost while they served
  int64_t replays = 0;    // requests that were on them
  int queued = 0;         // admitted, and not yet on a replica
  EngineStats engine;     // summed over replicas; totals include replicas that are gone
};

// What one routed layer's experts have done, over all replicas, those that are gone included.
struct LayerTotals {
  int layer = 0;
  std::vector<int64_t> tokens;  // of each expert
  int64_t reads = 0;            // summed over the experts

  bool operator==(const LayerTotals&) const = default;
};

// The cluster as the API sees it: token requests in, updates out. Thread-safe.
class Dispatcher {
 public:
  // Called on a cluster thread, in order and one call at a time for a request, and never from
  // inside submit(). It must not block. It may call cancel().
  using Sink = std::function<void(RequestUpdate)>;

  virtual ~Dispatcher() = default;

  // Gives the cluster the tokens that grammars are matched against. Call it once, before the first
  // request that has a grammar: until then those are refused. Workers get it only when they need
  // it.
  virtual void use_vocabulary(std::shared_ptr<const TokenBytes> tokens) = 0;

  // Assigns the request its id. Fails with kUnavailable when the cluster is not ready, and with
  // kExhausted when the queue is full. Otherwise the sink gets updates up to a last one.
  virtual Result<RequestId> submit(Request request, Sink sink) = 0;

  // Frees what the request holds, and drops its sink. An update already on its way may still
  // arrive. An unknown id is ignored.
  virtual void cancel(RequestId id) = 0;

  virtual ClusterView view() const = 0;

  // Of every routed layer, once the model is known. It is too large to be part of each view.
  virtual std::vector<LayerTotals> expert_totals() const = 0;
};

}  // namespace lockstep
