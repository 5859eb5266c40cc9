#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/engine.h"
#include "base/error.h"
#include "base/request.h"

// All that worker/rpc sees of the engine.
//
// An error of code kUnavailable means that a link or another rank failed, and this worker can join
// another replica. Any other code means that it cannot serve this model.

namespace lockstep {

// A worker's part in one epoch of one replica: links, caches and a thread.
class Rank {
 public:
  // All are called on the rank's own thread, and must not block.
  struct Listener {
    std::function<void(EngineReport)> on_report;  // on rank 0 only
    std::function<void(Error)> on_failure;        // nothing follows; an abort is not reported
    // When they have changed, at most once in each kIdlePulse.
    std::function<void(std::vector<LayerLoads>)> on_expert_loads;
  };

  // Aborts, waits for the thread and the device, and drops every request.
  virtual ~Rank() = default;

  // What the other ranks need in order to reach this one. Empty in a replica of one.
  virtual std::string address() const = 0;

  // Call it once on every rank, with all their addresses. It blocks while they connect, check their
  // links, and agree on the size of the cache.
  virtual Result<EngineInfo> start(std::span<const std::string> addresses, Listener listener) = 0;

  // The rest is thread-safe.

  // Ends start(), or the serving that follows it, without waiting.
  virtual void abort() = 0;

  // Rank 0, after start(). A refused request is reported as an update with an error. One with a
  // grammar needs the vocabulary, which should be the same object each time: what has been compiled
  // is kept only while it is.
  virtual void submit(Request request, std::shared_ptr<const TokenBytes> vocabulary) = 0;
  void submit(Request request) { submit(std::move(request), nullptr); }
  virtual void cancel(RequestId id) = 0;

  // Counts the beginnings and ends of steps. An idle replica takes an empty step every kIdlePulse,
  // so a count that stands still means a hang, and no rank's count is below that of the hung one.
  virtual int64_t progress() const = 0;
};

// A device, and the weights that it holds from one replica to the next. One thread uses it at a
// time, and neither load() nor join() may be called while a Rank exists.
class Engine {
 public:
  // `device` is "auto", "cpu", "cuda" or "cuda:N". "auto" means the CPU only on a host with no GPU.
  // `cpu_threads` of 0 takes every processor that the process may use.
  static Result<std::unique_ptr<Engine>> open(std::string_view device, int cpu_threads = 0);

  virtual ~Engine() = default;

  virtual DeviceInfo device() const = 0;

  // The worker's series, in Prometheus's text format. Any thread may call it at any time, and it
  // waits for nothing.
  virtual std::string metrics_text() const { return {}; }

  // Loads one rank's weights in place of any before. `model` is from locate_model(). Returns a
  // fingerprint of the whole checkpoint, the same on every rank.
  virtual Result<std::string> load(const std::filesystem::path& model, const EngineOptions& options,
                                   const ModelPart& part) = 0;

  // After load(). The engine must outlive the result.
  virtual Result<std::unique_ptr<Rank>> join() = 0;
};

}  // namespace lockstep
