#include "cli/worker.h"

#include <sys/prctl.h>
#include <unistd.h>

#include "checkpoint/locate.h"
#include "cli/exit.h"
#include "cli/shutdown_signal.h"
#include "cli/version.h"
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
  // `serve` starts us through /proc/self/exe, and ps would call us "exe".
  prctl(PR_SET_NAME, "lockstep");
  LS_ASSIGN(TlsFiles tls, read_tls_files(options.tls));
  LS_ASSIGN(auto engine, Engine::open(options.device, options.threads));
  Hello hello{.build = version(),
              .host = host_name(),
              .pid = getpid(),
              .device = engine->device(),
              .device_sharers = options.device_sharers};
  MemberDriver member(std::move(hello), std::move(engine), locate);
  const ShutdownSignal signal([&] { member.leave(); });
  Status status = stay_joined({options.coordinator, options.cluster_token, std::move(tls)}, member);
  if (!member.come_to_rest(kClosePatience)) exit_at_once(status);
  return status;
}

}  // namespace lockstep
