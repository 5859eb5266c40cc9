#pragma once

#include "base/error.h"
#include "coordinator/api/generate/generation_request.h"

namespace lockstep {

// A conversation in the shapes that transformers gives a chat template.
struct TemplateInput {
  SharedJson messages;
  SharedJson tools;      // null if there are none
  SharedJson variables;  // may be null

  static Result<TemplateInput> of(const Conversation& conversation);
};

}  // namespace lockstep
