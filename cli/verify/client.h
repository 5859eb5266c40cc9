#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "cli/verify/cases.h"

namespace lockstep {

struct VerifyQuestion {
  const VerifyCase* request = nullptr;
  bool logprobs = true;
  // If set, these tokens are appended to the prompt and scored, and none is generated.
  const VerifyAnswer* rescore = nullptr;
};

// Sends the questions all at once to a gRPC address, and returns their answers in order.
Result<std::vector<VerifyAnswer>> ask_together(const std::string& address,
                                               std::span<const VerifyQuestion> questions);

}  // namespace lockstep
