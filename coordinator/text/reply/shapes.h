#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "coordinator/text/reply/parser.h"
#include "grammar/shape.h"

// The grammars of whole replies, for grammar::make. Each allows the reasoning that the format does,
// and a Parser of the same format parses whatever it allows.

namespace lockstep::reply {

struct ForcedCalls {
  std::optional<std::string> name;  // exactly one call, of this tool. Unset: any tools.
  bool parallel = true;             // without a name: one or more calls, rather than one
};

// Fails if there is no such tool, or the format has no call syntax.
Result<grammar::Shape> forced_calls(const Format& format, const ForcedCalls& forced);

// `content`, or else calls if the format has tools. Set Format::structured.
grammar::Shape structured_content(const Format& format, grammar::Shape content,
                                  bool parallel = true);

}  // namespace lockstep::reply
