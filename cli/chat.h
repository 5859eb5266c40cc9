#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/error.h"
#include "cli/client_options.h"

namespace lockstep {

struct ChatOptions {
  ClientOptions client;
  std::optional<std::string> message;  // positional; unset: converse on standard input
  std::optional<std::string> system;   // --system: the system message
  std::optional<int> max_tokens;       // --max-tokens: limits each answer
  std::optional<float> temperature;    // --temperature
  std::optional<uint64_t> seed;        // --seed
};

// Streams answers to standard output, and their reasoning to standard error.
Status run_chat(const ChatOptions& options);

}  // namespace lockstep
