#include "worker/comm/nccl/nccl_handle.h"

#include <chrono>
#include <utility>

namespace lockstep {
namespace {

using namespace std::chrono_literals;

Failure was_aborted() { return unavailable("the exchanges between ranks were aborted"); }

}  // namespace

NcclHandle::~NcclHandle() {
  abort();  // ncclCommDestroy() may wait for peers, which may be dead
  reaper_.join();
}

Status NcclHandle::join(const ncclUniqueId& id, Shard shard, const std::atomic<bool>& interrupt) {
  const std::lock_guard lock(mutex_);
  interrupt_ = &interrupt;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  settle("to join the ranks",
         api_.ncclCommInitRankConfig(&comm_, shard.ranks, id, shard.rank, &config));
  return health_;
}

void NcclHandle::submit(std::string_view doing,
                        const std::function<ncclResult_t(ncclComm_t)>& calls) {
  const std::lock_guard lock(mutex_);
  if (aborted_ || !health_) return;
  api_.ncclGroupStart();
  health_ = api_.check(calls(comm_), doing);
  settle(doing, api_.ncclGroupEnd());
}

void NcclHandle::abort() {
  aborted_ = true;
  std::call_once(reaping_, [this] {
    reaper_ = std::thread([this] {
      std::unique_lock lock(mutex_);
      const ncclComm_t comm = std::exchange(comm_, nullptr);
      lock.unlock();
      cudaSetDevice(gpu_);  // or NCCL would open a context on GPU 0 for this thread
      if (comm) api_.ncclCommAbort(comm);
    });
  });
}

Status NcclHandle::health() {
  const std::lock_guard lock(mutex_);
  if (health_ && aborted_) health_ = was_aborted();
  if (health_) health_ = api_.check(state(), "during an exchange");
  return health_;
}

ncclResult_t NcclHandle::state() const {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = api_.ncclCommGetAsyncError(comm_, &state);
  return asked == ncclSuccess ? state : asked;
}

// NCCL launches from a thread of its own, so nothing else may enter the stream until it has. Even
// after an abort, a launch that is merely under way gets time to land.
void NcclHandle::settle(std::string_view doing, ncclResult_t result) {
  constexpr auto kEager = 2ms;
  constexpr auto kGrace = 200ms;
  const auto start = std::chrono::steady_clock::now();
  while (result == ncclInProgress) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > kGrace && (aborted_ || *interrupt_)) {
      if (health_) health_ = within(fmt::format("waiting {}", doing), was_aborted().value());
      abort();
      return;
    }
    if (waited < kEager) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(200us);
    }
    result = state();
  }
  if (health_) health_ = api_.check(result, doing);
}

}  // namespace lockstep
