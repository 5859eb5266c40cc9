#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "base/request.h"
#include "coordinator/core/replica.h"

namespace lockstep {

// What a client has been told of one request, from which any like replica can continue it.
class RequestRecord {
 public:
  explicit RequestRecord(Request request) : request_(std::move(request)) {}

  // Whether this loaded replica would give the very tokens that the client has yet to get.
  bool suits(const Replica& replica) const;

  // What to send to a replica that suits.
  Request start_on(const Replica& replica);

  // Records an update from that replica, and takes out what the client has had already.
  void absorb(RequestUpdate& update);

 private:
  Request request_;             // its `output` grows as tokens are delivered
  size_t prompt_scores_ = 0;    // delivered
  size_t repeated_scores_ = 0;  // of those, how many the present replica has yet to send again
  std::optional<int> cached_tokens_;  // set by the first update
  // Of the replica that it last started on. They bind once there has been an update.
  std::string family_;
  int max_model_len_ = 0;
};

}  // namespace lockstep
