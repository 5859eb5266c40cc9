// `lockstep worker --count`: a parent that answers the probes, and a process for each device.

#include <atomic>
#include <thread>

#include "cli/local_workers.h"
#include "cli/shutdown_signal.h"
#include "cli/worker.h"
#include "cli/worker_port.h"
#include "system/shared_memory.h"

namespace lockstep {
namespace {

constexpr std::chrono::milliseconds kPollInterval{20};

std::vector<std::string> flags_of_children(const WorkerOptions& options) {
  std::vector<std::string> flags = options.log_flags;
  flags.push_back("--cluster-name=" + options.cluster_name);
  flags.push_back(fmt::format("--host-workers={}", std::max(options.count, options.host_workers)));
  flags.push_back(fmt::format("--drain-delay={}", options.drain_delay.count() / 1e3));
  const auto add_file = [&](const char* flag, const std::string& path) {
    if (!path.empty()) flags.push_back(flag + path);
  };
  add_file("--cluster-tls-cert=", options.tls.certificate);
  add_file("--cluster-tls-key=", options.tls.key);
  add_file("--cluster-tls-ca=", options.tls.authority);
  return flags;
}

}  // namespace

Status run_worker_group(const WorkerOptions& options) {
  block_shutdown_signals();  // before the GPU driver starts threads
  LS_TRY(read_tls_files(options.tls));
  std::optional<LocalWorkers> workers;
  std::atomic<LocalWorkers*> started = nullptr;
  std::atomic<bool> signalled = false;
  // It opens first, since loading the driver can take longer than a probe waits.
  WorkerPort port(
      [&] {
        if (signalled) return WorkerPhase::kDraining;
        return started ? started.load()->phase() : WorkerPhase::kStarting;
      },
      [&] { return started ? started.load()->metrics_text() : ""; });
  LS_TRY(port.open(options.port));
  const ShutdownSignal signal([&] { signalled = true; });

  LS_ASSIGN(auto dealt,
            deal_workers({options.device}, options.count, options.count, options.threads));
  for (LocalWorker& worker : dealt) {
    worker.sharers = std::max(worker.sharers, options.device_sharers);
  }
  if (options.count > 1 && dealt.front().device != "cpu") warn_of_small_shm();
  started = &workers.emplace(dealt, LocalWorkers::Options{.token = options.cluster_token,
                                                          .flags = flags_of_children(options),
                                                          .observes_notices = false});
  Status status = workers->start(options.coordinator);
  for (; status && !signalled; std::this_thread::sleep_for(kPollInterval)) status = workers->tend();
  // After a failure too: the others may have streams open.
  const Status drained = workers->drain();
  return status ? drained : status;
}

}  // namespace lockstep
