#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace lockstep {

// Of a process, over all its threads, in user and kernel mode.
double cpu_seconds(int pid);
// A line of /proc/PID/status: "VmRSS" now, or its peak "VmHWM".
int64_t memory_bytes(int pid, std::string_view name);

// These send streamed chat requests for one token, one at a time, to a port of 127.0.0.1. The
// stand-in worker answers at once, so the time is the coordinator's and that of four loopback hops.

Status print_first_token_time(int port, std::string_view label);
// At 1, 10 and 100 times a usual size.
Status print_cost_by_size(int port, int pid);

}  // namespace lockstep
