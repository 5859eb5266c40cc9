#pragma once

#include <ucp/api/ucp.h>

// UCX's defaults suit an MPI job. Linking settings.cc changes them before main(), wherever the
// user has set no UCX_* variable of their own: UCX handles no signal, hooks no allocator, and
// writes to our log.

namespace lockstep::ucx {

// Adds the defaults that belong to a context.
void adjust(ucp_config_t* config);

// While one exists, this thread's UCX warnings are logged as debug messages. UCX complains about
// every transfer that a teardown abandons, and about every peer that left first.
class QuietLog {
 public:
  QuietLog();
  ~QuietLog();
  QuietLog(const QuietLog&) = delete;
  QuietLog& operator=(const QuietLog&) = delete;
};

}  // namespace lockstep::ucx
