#include "cli/worker.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>

#include "checkpoint/locate.h"
#include "cli/child_process.h"
#include "cli/exit.h"
#include "cli/shutdown_signal.h"
#include "cli/version.h"
#include "cli/worker_pipe.h"
#include "cli/worker_port.h"
#include "worker/rpc/coordinator_client.h"

namespace lockstep {
namespace {

// How long a worker that is to exit waits for its aborted rank.
constexpr std::chrono::seconds kClosePatience{3};

Result<std::filesystem::path> locate(const LoadOrder& order) {
  const bool dummy = order.options.load_format == LoadFormat::kDummy;
  return locate_model(order.model, dummy ? ModelFiles::kConfig : ModelFiles::kWeights);
}

}  // namespace

Status run_worker(const WorkerOptions& options) {
  block_shutdown_signals();
  // A parent starts us through /proc/self/exe, and ps would call us "exe".
  prctl(PR_SET_NAME, "lockstep");
  LS_ASSIGN(TlsFiles tls, read_tls_files(options.tls));

  // Probes are answered while the device opens, which can take many seconds.
  std::optional<MemberDriver> member;
  std::atomic<MemberDriver*> opened = nullptr;
  const auto phase = [&] { return opened ? opened.load()->phase() : WorkerPhase::kStarting; };
  const auto news = [&]() -> WorkerNews {
    MemberDriver* const driver = opened;
    if (!driver) return {};
    return {driver->phase(), driver->terms().heartbeat_timeout, driver->metrics_text()};
  };
  WorkerPort port(phase, [&] { return news().metrics; });
  std::optional<NewsWriter> pipe;
  if (options.is_child) {
    pipe.emplace(kPipeToParent, NewsWriter::Sources{phase, news});
  } else {
    LS_TRY(port.open(options.port));
  }

  LS_ASSIGN(auto engine, Engine::open(options.device, options.threads));
  Hello hello{.build = version(),
              .host = host_name(),
              .pid = getpid(),
              .device = engine->device(),
              .device_sharers = options.device_sharers,
              .host_workers = options.host_workers};
  opened = &member.emplace(std::move(hello), std::move(engine), locate);
  // A child may get one signal from a service manager, and another from its parent.
  const ShutdownSignal signal([&] { member->leave(options.drain_delay); },
                              options.is_child ? SecondSignal::kIgnored : SecondSignal::kExits);
  Status status = stay_joined({.address = options.coordinator,
                               .token = options.cluster_token,
                               .tls = std::move(tls),
                               .build = version(),
                               .cluster_name = options.cluster_name},
                              *member);
  pipe.reset();
  if (!member->come_to_rest(kClosePatience)) exit_at_once(status);
  return status;
}

}  // namespace lockstep
