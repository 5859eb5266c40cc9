#pragma once

#include <span>
#include <string_view>

#include "coordinator/text/reply/syntax.h"

namespace lockstep::reply {

enum class Body {
  kEnvelope,  // {"name": NAME, "arguments": {...} and then `end`
  kJson,      // {...}
  kTagged,    // for each argument: key VALUE value_end
  kElements,  // the same, and so are the members and items inside a VALUE
};

// One way to write calls, in the patterns of pattern.h:
//   open  head BODY end tail  between  head BODY end tail ...  close
struct Spelling {
  Body body = Body::kJson;
  std::string_view open;
  std::string_view head;
  std::string_view end;
  std::string_view tail;
  std::string_view between;
  std::string_view close;

  std::string_view recovery;  // the marker before which malformed arguments end, if there is one
  std::string_view arguments_key = "arguments";

  std::string_view key;
  std::string_view json_key;  // in place of `key`, if the syntax says which values are not strings
  std::string_view value_end;

  // With no marker, only a call of an offered tool before any content is a call.
  bool bare() const { return open.empty() && head == "~"; }
};

// The first is the templates' own, and the one that is forced.
std::span<const Spelling> spellings_of(CallSyntax syntax);

struct ReasoningMarkers {
  std::string_view open;
  std::string_view close;
};

// Empty for kNone.
ReasoningMarkers markers_of(ReasoningSyntax syntax);

// Whether a model that chooses not to reason says so with the closing marker alone.
inline bool declines_by_closing(ReasoningSyntax syntax) {
  return syntax == ReasoningSyntax::kMiniMax;
}

}  // namespace lockstep::reply
