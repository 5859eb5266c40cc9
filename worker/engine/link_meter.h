#pragma once

#include <map>
#include <memory>
#include <utility>

#include "worker/metrics/step_record.h"
#include "worker/model/communicators.h"

namespace lockstep {

// Counts exchanges on the host as they are queued, so it costs the device nothing. It is used by
// the thread that uses the backend.
class LinkMeter {
 public:
  // `synchronous`: an exchange is over when its call returns, and its memory is the host's.
  LinkMeter(Communicators links, bool synchronous);
  LinkMeter(const LinkMeter&) = delete;
  LinkMeter& operator=(const LinkMeter&) = delete;

  // The same links, counted.
  Communicators communicators() const { return metered_; }

  // What was counted since the last call.
  LinkUses take() { return std::exchange(uses_, {}); }
  // A graph's exchanges pass through here only as it is recorded. This counts them at a replay.
  void repeat(const LinkUses& uses);

 private:
  Communicator& meter(Communicator& link, Transport transport);

  const bool synchronous_;
  LinkUses uses_{};
  std::map<Communicator*, std::unique_ptr<Communicator>> meters_;
  const Communicators metered_;
};

}  // namespace lockstep
