#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "coordinator/api/generate/generation_request.h"
#include "coordinator/api/generate/served_model.h"
#include "coordinator/text/reply/parser.h"

// What an answer is made to look like, and how it is read back. Making a grammar can be slow.

namespace lockstep {

struct AnswerPlan {
  std::string grammar;                 // as in Request
  std::optional<reply::Format> reply;  // unset if all of the text is content
};

// For a text or token ids.
Result<AnswerPlan> plan_continuation(const OutputFormat& format, const ServedModel& model);

// For a conversation.
Result<AnswerPlan> plan_reply(const OutputFormat& format, const ToolUse& use,
                              const TokenizedPrompt& prompt, const ServedModel& model);

}  // namespace lockstep
