#include "cli/worker.h"

#include <sys/prctl.h>

#include "checkpoint/locate.h"
#include "cli/exit.h"
#include "cli/shutdown_signal.h"
#include "cli/version.h"
#include "worker/rpc/coordinator_client.h"

namespace lockstep {
namespace {

Result<std::filesystem::path> locate(const LoadOrder& order) {
  const bool dummy = order.options.load_format == LoadFormat::kDummy;
  return locate_model(order.model, dummy ? ModelFiles::kConfig : ModelFiles::kWeights);
}

}  // namespace

Status run_worker(const WorkerOptions& options) {
  block_shutdown_signals();
  // `serve` starts us through /proc/self/exe, and ps would call us "exe".
  prctl(PR_SET_NAME, "lockstep");
  const auto open_engine = [&] { return WorkerEngine::open(options.device); };
  LS_ASSIGN(auto engine, open_engine());
  Member member(version(), std::move(engine), {open_engine, locate});
  CoordinatorClient client(options.coordinator, options.cluster_token, member);
  const ShutdownSignal signal([&] { client.leave(); });
  Status status = client.run();
  if (member.loading()) exit_at_once(status);
  return status;
}

}  // namespace lockstep
