#include "worker/comm/ucx/settings.h"

#include <ucm/api/ucm.h>
#include <ucs/config/global_opts.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "system/log.h"

namespace lockstep::ucx {
namespace {

thread_local int quiet_scopes = 0;

bool user_set(const char* name) { return std::getenv(name) != nullptr; }

bool user_chose_rendezvous() { return user_set("UCX_RNDV_THRESH"); }

void set_default(const char* name, const char* value) { setenv(name, value, 0); }

[[gnu::format(printf, 6, 0)]] ucs_log_func_rc_t forward_log(const char*, unsigned, const char*,
                                                            ucs_log_level_t level,
                                                            const ucs_log_component_config_t*,
                                                            const char* format, va_list arguments) {
  char message[1024];
  std::vsnprintf(message, sizeof message, format, arguments);
  // UCX passes on what is below a warning only when the user asks for it.
  const LogLevel ours = level > UCS_LOG_LEVEL_WARN ? LogLevel::kInfo
                        : quiet_scopes > 0         ? LogLevel::kDebug
                                                   : LogLevel::kWarning;
  write_log(ours, fmt::format("ucx: {}", message));
  return UCS_LOG_FUNC_RC_STOP;
}

// UCX takes these as it is loaded. On SIGHUP it would start to log everything, and carry on.
void restore_signals() {
  if (!user_set("UCX_DEBUG_SIGNO")) ucs_debug_disable_signal(SIGHUP);
  if (user_set("UCX_HANDLE_ERRORS") || user_set("UCX_ERROR_SIGNALS")) return;
  for (const int number : {SIGILL, SIGSEGV, SIGBUS, SIGFPE}) ucs_debug_disable_signal(number);
}

// The hooks patch mmap() in a running process, and serve only the registration cache.
void refuse_memory_hooks() {
  if (user_set("UCX_MEM_EVENTS") || user_set("UCX_RCACHE_ENABLE") || user_chose_rendezvous())
    return;
  ucm_global_opts.enable_events = 0;
}

void choose_transports() {
  // Shared memory and TCP are built in, which leaves RDMA. The GPU modules would start their
  // drivers for nothing, as UCX is given only host memory.
  if (!user_set("UCX_MODULES")) ucs_global_opts_set_value("MODULES", "ib,mlx5,efa");
  // Without it, an endpoint that handles errors silently gives up shared memory for TCP.
  set_default("UCX_MM_ERROR_HANDLING", "y");
  // A blocking connect() to a host that is cut off could not be aborted.
  set_default("UCX_TCP_CONN_NB", "y");
  // Copied sends go a segment at a time. This is the most that a default receiver takes.
  if (!user_set("UCX_TCP_RX_SEG_SIZE")) set_default("UCX_TCP_TX_SEG_SIZE", "64K");
  // UCX would blame the user for those when their transports are left out.
  if (user_set("UCX_TLS") && !user_set("UCX_WARN_UNUSED_ENV_VARS")) {
    ucs_global_opts_set_value("WARN_UNUSED_ENV_VARS", "n");
  }
}

// It runs after UCX's own constructor, and before any thread could be reading the environment.
[[gnu::constructor]] void apply_settings() {
  if (!user_set("UCX_LOG_FILE")) ucs_log_push_handler(forward_log);
  const QuietLog quiet;
  restore_signals();
  refuse_memory_hooks();
  choose_transports();
}

}  // namespace

// Every send is copied, so that neither a peer nor a network card reaches into our buffers.
void adjust(ucp_config_t* config) {
  // With no registration cache, UCX 1.16 crashes as it abandons a rendezvous.
  if (!user_chose_rendezvous()) ucp_config_modify(config, "RNDV_THRESH", "inf");
  // UCX 1.13 completes a zero-copy TCP send twice if the peer dies during it.
  if (!user_set("UCX_ZCOPY_THRESH")) ucp_config_modify(config, "ZCOPY_THRESH", "inf");
}

QuietLog::QuietLog() { ++quiet_scopes; }
QuietLog::~QuietLog() { --quiet_scopes; }

}  // namespace lockstep::ucx
