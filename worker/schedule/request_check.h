#pragma once

#include "base/error.h"
#include "base/request.h"

namespace lockstep {

// Refuses a request that a model with these limits cannot run, or that has nothing left to do.
Status check_request(const Request& request, int vocab_size, int max_model_len);

}  // namespace lockstep
