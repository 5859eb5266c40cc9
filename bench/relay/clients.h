#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "base/error.h"

namespace lockstep {

// Open streams, all read by one thread that only counts. Destruction closes them.
class RelayClients {
 public:
  static constexpr int kPromptTokens = 32;

  virtual ~RelayClients() = default;

  std::atomic<int> started = 0;  // streams that have had a token
  std::atomic<int> ended = 0;    // none should
  std::atomic<int64_t> tokens = 0;
  std::atomic<int64_t> messages = 0;  // a server that falls behind puts several tokens in one
};

// Both take a port of 127.0.0.1.

// Each stream is a completion with server-sent events, on a connection of its own.
Result<std::unique_ptr<RelayClients>> open_http_clients(int port, int streams, int max_tokens);

std::unique_ptr<RelayClients> open_grpc_clients(int port, int streams, int max_tokens,
                                                int streams_per_connection);

}  // namespace lockstep
