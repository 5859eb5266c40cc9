#include "coordinator/text/reply/parser.h"

#include <algorithm>
#include <utility>

#include "coordinator/text/reply/call_parser.h"

namespace lockstep::reply {

// Takes the reasoning from the front of the text, and passes the rest to a CallParser. Templates
// put line breaks on both sides of the markers, and those belong to neither part.
class Parser::Stages {
 public:
  explicit Stages(const Format& format)
      : markers_(markers_of(format.syntax.reasoning)),
        may_decline_(declines_by_closing(format.syntax.reasoning)),
        calls_(format) {
    if (markers_.open.empty() || format.start == Start::kContent) {
      state_ = State::kRest;
    } else if (format.start == Start::kReasoning) {
      state_ = State::kReasoning;
    }
  }

  void push(std::string_view text, bool ended, Delta& delta) {
    if (state_ == State::kRest) return calls_.push(text, ended, delta);
    const std::string joined = std::exchange(held_, {}).append(text);
    std::string_view rest = joined;
    if (state_ == State::kOpening) read_opening(rest, ended, delta);
    if (state_ == State::kReasoning) read_reasoning(rest, ended, delta);
    if (state_ == State::kClosing) {
      rest.remove_prefix(std::min(rest.find_first_not_of('\n'), rest.size()));
      if (!rest.empty()) state_ = State::kRest;
    }
    if (state_ == State::kRest) return calls_.push(rest, ended, delta);
    held_ = rest;
  }

  const CallParser& calls() const { return calls_; }

 private:
  enum class State { kOpening, kReasoning, kClosing, kRest };

  void read_opening(std::string_view& rest, bool ended, Delta& delta) {
    for (; !rest.empty() && is_space(rest.front()); rest.remove_prefix(1)) space_ += rest.front();
    const Match start(rest, ended);
    const Match open = start.then(markers_.open);
    const Match marker = may_decline_ ? open.or_else(start.then(markers_.close)) : open;
    if (marker.waits()) return;
    if (marker.yes()) {
      state_ = open.yes() ? State::kReasoning : State::kClosing;
      rest.remove_prefix(marker.size());
    } else {
      state_ = State::kRest;
      calls_.push(space_, false, delta);
    }
    space_.clear();
  }

  void read_reasoning(std::string_view& rest, bool ended, Delta& delta) {
    for (; !rest.empty(); rest.remove_prefix(1)) {
      if (rest.front() == '\n') {
        if (has_reasoning_) space_ += '\n';
        continue;
      }
      const Match close = Match(rest, ended).then(markers_.close);
      if (close.waits()) return;
      if (close.yes()) {
        rest.remove_prefix(close.size());
        state_ = State::kClosing;
        return;
      }
      delta.reasoning += std::exchange(space_, {});
      delta.reasoning += rest.front();
      has_reasoning_ = true;
    }
    if (ended) delta.reasoning += std::exchange(space_, {});
  }

  ReasoningMarkers markers_;
  bool may_decline_;
  CallParser calls_;
  State state_ = State::kOpening;
  std::string space_;  // dropped if a marker follows
  std::string held_;   // the start of a possible marker
  bool has_reasoning_ = false;
};

Parser::Parser(Format format) : stages_(std::make_unique<Stages>(format)) {}
Parser::Parser(Parser&&) noexcept = default;
Parser& Parser::operator=(Parser&&) noexcept = default;
Parser::~Parser() = default;

void Parser::push(std::string_view text, Delta& delta) { stages_->push(text, false, delta); }
void Parser::finish(Delta& delta) { stages_->push({}, true, delta); }

int Parser::calls() const { return stages_->calls().calls(); }
bool Parser::unfinished() const { return stages_->calls().unfinished(); }

}  // namespace lockstep::reply
