#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <string_view>
#include <unordered_map>

#include "coordinator/api/generate/generation.h"
#include "coordinator/api/generate/task_pool.h"

namespace lockstep {

// Where every protocol's requests meet: it admits them, prepares them off the I/O threads, and
// knows which are open. Thread-safe.
class Generator {
 public:
  // Decodes a protocol's message. It runs on the pool.
  using Reader = std::function<Result<GenerationRequest>()>;

  Generator(Dispatcher& dispatcher, std::string model_name, MetricsOptions metrics = {});
  // Waits until every generation has been dropped.
  ~Generator();

  void set_model(ServedModel model);
  const std::string& model_name() const { return model_name_; }

  // The cluster's state, with `ready` and `phase` saying whether a request would be served here.
  ClusterView view() const;
  std::string render_metrics() const;
  TrafficTotals totals() const { return metrics_.totals(); }

  // `observer` is told the readiness that each view() finds, before its caller is, so that no two
  // ports can be seen to disagree. It must not call back. An empty function removes it.
  void observe_readiness(std::function<void(bool)> observer);

  // kUnavailable until the model has loaded. kNotFound unless `name` is its name, or empty.
  Result<Serving> serving(std::string_view name) const;

  // Returns at once; even a refusal is reported through the generation. The request counts as
  // open until the generation is dropped. `bytes` is the size of what `read` holds. Logs name it
  // by `id`, which is drawn if it is empty.
  std::shared_ptr<Generation> start(size_t bytes, Reader read, Generation::Wake wake,
                                    std::string id = {});

  // Runs a client's slow task on the pool, unless too many bytes wait there already.
  Status enqueue(size_t bytes, std::function<void()> task);
  TaskPool& pool() { return pool_; }

  void refuse_new_requests();
  bool wait_for_open_requests(std::chrono::milliseconds patience);
  void fail_open_requests(const Error& error);

  // A random number that JSON readers, which hold numbers as doubles, keep exactly.
  uint64_t draw_number();

 private:
  Result<GenerationPlan> prepare(const Reader& read);
  std::shared_ptr<Generation> open(Generation::Wake& wake, const std::string& id);

  Dispatcher& dispatcher_;
  const std::string model_name_;
  ApiMetrics metrics_;

  mutable std::mutex view_mutex_;  // keeps views in order; taken before mutex_
  std::function<void(bool)> observer_;

  mutable std::mutex mutex_;
  std::condition_variable closed_;
  std::shared_ptr<const ServedModel> model_;
  std::unordered_map<uint64_t, std::weak_ptr<Generation>> open_;
  uint64_t opened_ = 0;
  size_t backlog_bytes_ = 0;
  bool draining_ = false;
  std::mt19937_64 random_;

  TaskPool pool_;  // last: its tasks use the members above
};

}  // namespace lockstep
