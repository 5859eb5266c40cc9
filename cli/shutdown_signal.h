#pragma once

#include <functional>
#include <thread>

namespace lockstep {

// Holds SIGTERM and SIGINT back for a ShutdownSignal, and ignores SIGPIPE. Call it before any
// thread is started, since threads inherit the mask.
void block_shutdown_signals();

// While this lives, the first SIGTERM or SIGINT calls `on_first` from a thread of its own. The
// second ends the process with 128 plus its number.
class ShutdownSignal {
 public:
  explicit ShutdownSignal(std::function<void()> on_first);

 private:
  std::jthread waiter_;
};

}  // namespace lockstep
