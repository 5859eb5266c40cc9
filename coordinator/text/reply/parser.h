#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/reply/syntax.h"
#include "coordinator/text/reply/tools.h"

namespace lockstep::reply {

struct CallDelta {
  int index = 0;          // counts the choice's calls from 0
  std::string name;       // whole, in a call's first delta; empty in the others
  std::string arguments;  // the next piece of its JSON text

  bool operator==(const CallDelta&) const = default;
};

// Every string is valid UTF-8.
struct Delta {
  std::string reasoning;
  std::string content;
  std::vector<CallDelta> calls;  // at most one for each index, ascending

  bool operator==(const Delta&) const = default;
};

// What a reply is expected to look like. The parser and the reply's grammar take the same one.
struct Format {
  Syntax syntax;
  Start start = Start::kUndecided;
  // Null, as for tool_choice "none": no text is a call.
  std::shared_ptr<const Tools> tools;
  // Content follows a grammar, so once it has begun nothing in it is a marker.
  bool structured = false;
};

// Splits one choice's text into reasoning, content and tool calls, in linear time. The deltas add
// up to the same whole however the text is cut.
class Parser {
 public:
  explicit Parser(Format format);
  Parser(Parser&&) noexcept;
  Parser& operator=(Parser&&) noexcept;
  ~Parser();

  // Both add to `delta`, so one Delta may gather many pushes. `text` is valid UTF-8.
  void push(std::string_view text, Delta& delta);
  // Ends the text, and gives out what was held back.
  void finish(Delta& delta);

  int calls() const;  // begun so far
  // After finish(): some call's arguments are not whole JSON, so the choice ends with "length".
  bool unfinished() const;

 private:
  class Stages;
  std::unique_ptr<Stages> stages_;
};

}  // namespace lockstep::reply
