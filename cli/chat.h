#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/error.h"

namespace lockstep {

struct ChatOptions {
  std::string address = "127.0.0.1:8001";  // --address: the server's gRPC port
  std::string api_key;                     // --api-key
  std::optional<std::string> message;      // positional; unset: converse on standard input
  std::optional<std::string> system;       // --system: the system message
  std::optional<int> max_tokens;           // --max-tokens: limits each answer
  std::optional<float> temperature;        // --temperature
  std::optional<uint64_t> seed;            // --seed
};

// Streams answers to standard output.
Status run_chat(const ChatOptions& options);

}  // namespace lockstep
