#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "base/engine.h"
#include "worker/comm/nccl/nccl_api.h"

namespace lockstep {

// A non-blocking NCCL communicator that one thread uses and any thread may abort.
//
// ncclCommAbort() tells NCCL's kernels to stop, but then waits until every graph that captured the
// communicator is destroyed, and frees it. So it runs on a thread of its own, after the handle has
// been taken out of the user's reach. Graphs that are left can still be launched.
class NcclHandle {
 public:
  NcclHandle(const NcclApi& api, int gpu) : api_(api), gpu_(gpu) {}
  ~NcclHandle();

  // The GPU must be current. `interrupt` outlives the handle, and setting it ends any wait in here.
  Status join(const ncclUniqueId& id, Shard shard, const std::atomic<bool>& interrupt);

  // Makes `calls` as one group, and returns once their kernels are in their stream. After a failure
  // or an abort it does nothing.
  void submit(std::string_view doing, const std::function<ncclResult_t(ncclComm_t)>& calls);

  void abort();
  Status health();

 private:
  ncclResult_t state() const;
  void settle(std::string_view doing, ncclResult_t result);

  const NcclApi& api_;
  const int gpu_;
  const std::atomic<bool>* interrupt_ = nullptr;
  std::atomic<bool> aborted_ = false;
  std::once_flag reaping_;
  std::thread reaper_;

  std::mutex mutex_;  // guards these, and is held during every call on comm_
  ncclComm_t comm_ = nullptr;
  Status health_;
};

}  // namespace lockstep
