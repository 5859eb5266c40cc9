#pragma once

#include <string>
#include <vector>

#include "base/error.h"

namespace lockstep {

struct LocalWorker {
  std::string device;
  int sharers = 1;  // of that device
  int threads = 0;  // as in WorkerOptions
};

// The devices that `named` stands for: "auto" and "cuda" alone mean every visible GPU. Counting
// those loads the driver into this process.
Result<std::vector<std::string>> expand_devices(const std::vector<std::string>& named);

// Deals the named devices out in turn to `count` workers, or to as many as a longer list names. At
// most `busy` compute at once, and those divide the processors unless `threads` is above 0.
Result<std::vector<LocalWorker>> deal_workers(const std::vector<std::string>& named, int count,
                                              int busy, int threads);

}  // namespace lockstep
