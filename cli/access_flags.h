#pragma once

#include <vector>

#include "cli/command.h"
#include "coordinator/api/api_server.h"
#include "system/tls_files.h"

namespace lockstep {

// The flags that decide who may use the clients' ports, and how much of them.
std::vector<Flag> access_flags(ApiOptions& api, TlsFiles& tls_paths);

// For a client, whose LOCKSTEP_API_KEY may be that of the server, with a key on each line.
Result<std::string> first_api_key(std::string_view lines);

}  // namespace lockstep
