#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace lockstep {

// Any one of them admits a client. With none, everyone is admitted.
using ApiKeys = std::vector<std::string>;

// Checks the value of an Authorization header, "Bearer KEY", in a time that tells neither how much
// of it is right nor which key it matched.
Status check_api_key(const ApiKeys& keys, std::string_view authorization);

}  // namespace lockstep
