#include "tests/worker/engine/queued_device.h"

#include <gtest/gtest.h>

namespace lockstep {
namespace {

template <class T>
std::vector<T> kept(std::span<const T> values) {
  return {values.begin(), values.end()};
}

}  // namespace

class QueuedBackend::QueueFence final : public Fence {
 public:
  explicit QueueFence(QueuedBackend& backend) : backend_(backend) {}

  void place() override {
    EXPECT_FALSE(backend_.recording_) << "a graph cannot hold a fence";
    const std::lock_guard lock(backend_.mutex_);
    place_ = backend_.queued_;
  }

  Status wait() override {
    std::unique_lock lock(backend_.mutex_);
    backend_.awaited_ = std::max(backend_.awaited_, place_);
    backend_.changed_.notify_all();
    backend_.changed_.wait(lock, [&] { return backend_.done_ >= place_; });
    return {};
  }

 private:
  QueuedBackend& backend_;
  int64_t place_ = 0;
};

QueuedBackend::~QueuedBackend() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  changed_.notify_all();
}

BackendTraits QueuedBackend::traits() const {
  BackendTraits traits = cpu_.traits();
  traits.asynchronous = true;
  return traits;
}

void QueuedBackend::copy(void* target, const void* source, int64_t bytes) {
  queue([=, this] { cpu_.copy(target, source, bytes); });
}

std::unique_ptr<Fence> QueuedBackend::fence() { return std::make_unique<QueueFence>(*this); }

Result<std::function<void()>> QueuedBackend::record(std::function<void()> queue_work) {
  std::vector<std::function<void()>> graph;
  recording_ = &graph;
  queue_work();
  recording_ = nullptr;
  return [this, graph = std::move(graph)] {
    ++replays_;
    for (const auto& job : graph) queue(job);
  };
}

void QueuedBackend::queue(std::function<void()> job) {
  if (recording_) return recording_->push_back(std::move(job));
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  ++queued_;
}

// Work starts as late as it may, so that a host which reads or reuses a buffer too soon is caught.
// It cannot be left for good, as another rank may be waiting for it.
void QueuedBackend::work() {
  std::unique_lock lock(mutex_);
  while (!closing_) {
    const bool asked = changed_.wait_for(lock, std::chrono::milliseconds(2),
                                         [&] { return closing_ || awaited_ > done_; });
    for (const int64_t end = asked ? awaited_ : queued_; done_ < end; ++done_) {
      const std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      job();
      lock.lock();
    }
    changed_.notify_all();
  }
}

void QueuedCommunicator::all_gather(Tensor x, std::span<const Range> columns) {
  backend_.queue([this, x, columns = kept(columns)] { host_.all_gather(x, columns); });
}

void QueuedCommunicator::all_reduce(Tensor x) {
  backend_.queue([this, x] { host_.all_reduce(x); });
}

void QueuedCommunicator::exchange(std::span<const Send> sends, std::span<const Receive> receives) {
  backend_.queue(
      [this, sends = kept(sends), receives = kept(receives)] { host_.exchange(sends, receives); });
}

}  // namespace lockstep
