#pragma once

#include <string_view>

#include "coordinator/api/grpc/responder.h"

namespace lockstep {

// Two bytes on the wire can become a hundred in memory. A packed list of numbers is one field.
inline constexpr int kMaxMessageFields = 1 << 20;

// Parses a message like `type`, which may be compressed by gzip or deflate. It may have
// `limit` bytes, before and after.
Result<RpcRequest> decode_request(std::string_view bytes, const ProtoMessage& type, size_t limit);

}  // namespace lockstep
