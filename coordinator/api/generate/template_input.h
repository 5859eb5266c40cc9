#pragma once

#include "base/error.h"
#include "coordinator/api/generate/generation_request.h"

namespace lockstep {

// A conversation in the shapes that transformers gives a chat template.
struct TemplateInput {
  SharedJson messages;
  SharedJson tools;      // null if there are none
  SharedJson variables;  // may be null

  // With `null_beside_calls`, a message that has calls and no text has null content, and not "".
  static Result<TemplateInput> of(const Conversation& conversation, bool null_beside_calls = false);

  // MiniMax-M3's template has a switch of its own, `thinking_mode`. Sets it by the usual ones,
  // unless the request has.
  void add_thinking_mode();
};

}  // namespace lockstep
