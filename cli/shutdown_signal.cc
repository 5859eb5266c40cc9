#include "cli/shutdown_signal.h"

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <utility>

#include "system/log.h"

namespace lockstep {
namespace {

sigset_t shutdown_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

void wait_for_signals(const std::stop_token& stop, const std::function<void()>& on_first,
                      SecondSignal second) {
  const sigset_t signals = shutdown_signals();
  constexpr timespec kPatience{.tv_sec = 0, .tv_nsec = 100'000'000};
  bool draining = false;
  while (!stop.stop_requested()) {
    const int number = sigtimedwait(&signals, nullptr, &kPatience);
    if (number < 0) continue;
    if (std::exchange(draining, true)) {
      if (second == SecondSignal::kIgnored) continue;
      log_warning("second signal: exiting now");
      std::_Exit(128 + number);
    }
    on_first();
    log_info("draining: open requests will finish{}",
             second == SecondSignal::kExits ? "; signal again to exit now" : "");
  }
}

}  // namespace

void block_shutdown_signals() {
  const sigset_t signals = shutdown_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
}

ShutdownSignal::ShutdownSignal(std::function<void()> on_first, SecondSignal second)
    : waiter_(wait_for_signals, std::move(on_first), second) {}

}  // namespace lockstep
