#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "base/engine.h"
#include "base/request.h"

namespace lockstep {

// What a replica must be in order to give the very tokens that a client has yet to get. The build
// is not among these, since a worker of any build but the coordinator's is refused.
struct Needs {
  std::optional<std::string> family;
  int context = 0;
};

// What a client has been told of one request, from which any like replica can continue it.
class RequestRecord {
 public:
  // `context` is the limit on length under which the request was admitted.
  RequestRecord(Request request, Numerics numerics, int context);

  const Needs& needs() const { return needs_; }

  // The prompt and the output so far.
  std::vector<TokenId> tokens() const;
  const std::string& cache_salt() const { return request_.cache_salt; }

  // A prompt that is being scored is computed whole, whatever the cache holds.
  bool can_use_cache() const { return !request_.score_prompt || !request_.output.empty(); }

  // What to send to a replica that meets the needs.
  Request start_on(const std::string& family, int context);

  // Records an update from that replica, and takes out what the client has had already.
  void absorb(RequestUpdate& update);

 private:
  int length_within(int context) const;

  Request request_;  // its `output` grows as tokens are delivered
  bool exact_;
  Needs needs_;
  std::optional<Needs> next_needs_;   // those of its present replica, which bind with an update
  size_t prompt_scores_ = 0;          // delivered
  size_t repeated_scores_ = 0;        // of those, how many that replica has yet to send again
  std::optional<int> cached_tokens_;  // set by the first update
};

}  // namespace lockstep
