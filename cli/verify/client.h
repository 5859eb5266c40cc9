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

struct VerifyDrafts {
  uint64_t checked = 0;
  uint64_t accepted = 0;
};

// Since the server at a gRPC address started.
Result<VerifyDrafts> count_drafts(const std::string& address);

}  // namespace lockstep
