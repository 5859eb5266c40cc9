#pragma once

#include <string_view>

#include "base/error.h"

namespace lockstep {

// Checks the value of an Authorization header, "Bearer KEY", in a time that does not depend on
// how much of it is right. An empty `key` admits everyone.
Status check_api_key(std::string_view key, std::string_view authorization);

}  // namespace lockstep
