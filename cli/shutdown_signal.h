#pragma once

#include <functional>
#include <thread>

namespace lockstep {

// Holds SIGTERM and SIGINT back for a ShutdownSignal, and ignores SIGPIPE. Call it before any
// thread is started, since threads inherit the mask.
void block_shutdown_signals();

enum class SecondSignal { kExits, kIgnored };

// While this lives, the first SIGTERM or SIGINT calls `on_first` from a thread of its own. The
// second, unless it is ignored, ends the process with 128 plus its number.
class ShutdownSignal {
 public:
  explicit ShutdownSignal(std::function<void()> on_first,
                          SecondSignal second = SecondSignal::kExits);

 private:
  std::jthread waiter_;
};

}  // namespace lockstep
