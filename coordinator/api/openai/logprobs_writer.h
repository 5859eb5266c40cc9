#pragma once

#include "coordinator/api/generate/choice.h"
#include "coordinator/api/openai/json_writer.h"
#include "coordinator/api/openai/read_request.h"

namespace lockstep {

// A token's text, or "bytes:\xe6" if that is not UTF-8, or "token_id:7" if it has none.
std::string token_name(const ServedModel& model, TokenId id);

// The value of a choice's "logprobs", in the shape that the endpoint has: null if none were asked
// for. With echo, a first delta's list begins with the prompt's tokens.
void write_logprobs(JsonWriter& json, const GenerationPlan& plan, const ReplyFormat& format,
                    const ChoiceDelta& delta);

}  // namespace lockstep
