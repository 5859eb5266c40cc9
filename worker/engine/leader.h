#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <variant>
#include <vector>

#include "worker/engine/step_runner.h"
#include "worker/engine/worker_engine.h"
#include "worker/schedule/scheduler.h"

namespace lockstep {

// A replica's step loop: a thread that plans the next step while the device runs this one.
class Leader {
 public:
  Leader(SchedulerOptions options, StepRunner& runner, WorkerEngine::Listener listener);
  ~Leader();

  // Thread-safe. They take effect in order, before the next step is planned.
  void submit(Request request) { post(std::move(request)); }
  void cancel(RequestId id) { post(id); }

 private:
  using Message = std::variant<Request, RequestId>;

  void post(Message message);
  void run();
  // False once the leader is stopping.
  bool take_messages(bool wait, std::vector<RequestUpdate>& refusals);
  void launch_steps();

  Scheduler scheduler_;
  StepRunner& runner_;
  WorkerEngine::Listener listener_;
  std::deque<uint64_t> in_flight_;

  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<Message> inbox_;
  bool stopping_ = false;

  std::thread thread_;  // last, as it uses all of the above
};

}  // namespace lockstep
