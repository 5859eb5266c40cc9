#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "base/cluster_message.h"
#include "tests/sim/process.h"

namespace lockstep::sim {

// One direction of the way between a worker and the coordinator.
struct Path {
  Time slow_until{};
  Time cut_until{};  // what is sent meanwhile arrives afterwards, as over TCP
};

// One direction of a stream: ordered, and lossless until it breaks.
template <class Message>
class Pipe : public std::enable_shared_from_this<Pipe<Message>> {
 public:
  // Nothing in place of a message is the end of the stream.
  using Reader = std::function<void(std::optional<Message>)>;

  Pipe(Timeline& timeline, const Path& path) : timeline_(timeline), path_(path) {}

  void listen(std::shared_ptr<Process> process, Reader reader) {
    process_ = std::move(process);
    reader_ = std::move(reader);
  }

  // The reader gets nothing more.
  void let_go() { heard_ = false; }

  void send(std::optional<Message> message) {
    timeline_.at(next_arrival(),
                 [self = this->shared_from_this(), m = std::move(message)]() mutable {
                   if (!self->process_) return;
                   self->process_->run([self, m = std::move(m)]() mutable {
                     if (self->heard_ && (!self->broken_ || !m)) self->reader_(std::move(m));
                   });
                 });
  }

  // Loses what is under way, and then ends.
  void snap() {
    broken_ = true;
    send(std::nullopt);
  }

  Time next_arrival() {
    const Time now = timeline_.now();
    const Time latency = timeline_.between(Time(1), Time(now < path_.slow_until ? 900 : 5));
    return last_arrival_ = std::max({last_arrival_, now + latency, path_.cut_until});
  }

 private:
  Timeline& timeline_;
  const Path& path_;
  std::shared_ptr<Process> process_;
  Reader reader_;
  bool heard_ = true;
  bool broken_ = false;
  Time last_arrival_{};
};

struct Stream {
  std::shared_ptr<Pipe<WorkerMessage>> up;
  std::shared_ptr<Pipe<CoordinatorMessage>> down;
};

}  // namespace lockstep::sim
