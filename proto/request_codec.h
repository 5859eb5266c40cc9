#pragma once

#include "base/error.h"
#include "base/request.h"

namespace lockstep {

namespace wire {
class Request;
}  // namespace wire

void encode(const Request& value, wire::Request& out);

// Fails on a message that encode() could not have made. Whether a model can run the request is for
// the engine to say.
Result<Request> decode(const wire::Request& in);

}  // namespace lockstep
