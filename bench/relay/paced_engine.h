#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "worker/engine/engine.h"

namespace lockstep {

DeviceInfo paced_device();

// An engine with no model. Each step gives every request a random token, and none ever finishes;
// but a request for one token is answered at once.
// `step`, the time between steps, may be changed while it runs, and must outlive it.
std::unique_ptr<Engine> make_paced_engine(const std::atomic<std::chrono::microseconds>& step);

}  // namespace lockstep
