#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>

#include "base/engine.h"
#include "base/error.h"
#include "base/request.h"

namespace lockstep {

// A device, and the model shard that it serves. This is all that worker/rpc sees.
class WorkerEngine {
 public:
  // Both are called on the engine's own thread, and must not block.
  struct Listener {
    std::function<void(EngineReport)> on_report;
    std::function<void(Error)> on_failure;  // the device failed; nothing follows
  };

  // `device` is "auto", "cpu", "cuda" or "cuda:N". "auto" means the CPU only on a host with no GPU.
  static Result<std::unique_ptr<WorkerEngine>> open(std::string_view device);

  // Waits for the steps in flight, and drops every request.
  virtual ~WorkerEngine() = default;

  virtual DeviceInfo device() const = 0;

  // Loads the weights, takes all memory and starts the engine's thread. Call it once.
  virtual Result<EngineInfo> load(const std::filesystem::path& folder, const EngineOptions& options,
                                  Shard shard, Listener listener) = 0;

  // Thread-safe, after load(). A refused request is reported as an update with an error.
  virtual void submit(Request request) = 0;
  virtual void cancel(RequestId id) = 0;
};

}  // namespace lockstep
