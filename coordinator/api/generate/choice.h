#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/request.h"
#include "coordinator/api/generate/generation_plan.h"
#include "coordinator/text/reply/parser.h"
#include "coordinator/text/tokenizer/detokenizer.h"
#include "coordinator/text/tokenizer/stop_strings.h"

namespace lockstep {

// A piece of a tool call. Calls come one after another, and never interleave.
struct ToolCallDelta {
  int index = 0;  // counts the choice's calls from 0
  // Both are whole in a call's first piece, and empty in the others.
  std::string id;
  std::string name;
  std::string arguments;  // the next piece of their JSON text
};

// What a choice gained since it was last taken. Every string is valid UTF-8, and any may be empty.
struct ChoiceDelta {
  int index = 0;
  bool first = false;
  std::vector<ScoredToken> prompt_scores;  // of prompt[1..], all in the first delta
  // Only the answer to a conversation has reasoning and calls.
  std::string reasoning;
  std::string text;
  std::vector<ToolCallDelta> calls;  // at most one for each index, ascending
  std::vector<ScoredToken> tokens;
  std::vector<int> offsets;  // with logprobs: where each token begins in the choice's characters
  std::optional<Finish> finish;      // kLength also if a call or a format was cut short
  bool finished_with_calls = false;  // `finish` is kStop, and the choice made calls, all whole
  // Which of the request's own stops ended the choice, if one did.
  std::optional<std::string> stop_string;
  std::optional<TokenId> stop_token_id;
};

// Turns one choice's updates into text, and gathers them until they are taken.
class Choice {
 public:
  // `plan` must outlive it.
  Choice(const GenerationPlan& plan, int index);

  // Returns how many of the update's tokens count: those after a stop string do not, so that the
  // answer is the same however tokens were grouped into updates.
  int add(RequestUpdate update);

  bool finished() const { return finished_; }
  bool has_news() const { return !delta_.tokens.empty() || delta_.finish; }
  ChoiceDelta take();

 private:
  void add_token(ScoredToken token);
  void add_text(std::string_view text);
  void pass_on(std::string_view text);
  void finish(Finish reason);

  const GenerationPlan& plan_;
  std::optional<Detokenizer> detokenizer_;  // unset without a tokenizer
  StopStrings stops_;
  std::optional<reply::Parser> parser_;  // unset if all text is content
  reply::Delta parsed_;                  // not yet in delta_
  ChoiceDelta delta_;
  int characters_;  // decoded so far, after those of an echoed prompt
  int64_t tokens_ = 0;
  bool finished_ = false;
};

}  // namespace lockstep
