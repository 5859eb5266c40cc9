#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "coordinator/api/http/http_server.h"

namespace lockstep {

// The header lines that let a page from `origin` read a response. Empty unless `allowed` has that
// origin or "*". They quote `allowed`, and never the client.
std::string cors_headers(const std::vector<std::string>& allowed, std::string_view origin);

// The answer to an allowed page that asks what it may send.
HttpPart cors_preflight_reply();

}  // namespace lockstep
