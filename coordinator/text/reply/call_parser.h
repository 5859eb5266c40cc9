#pragma once

#include <span>
#include <string>
#include <string_view>

#include "coordinator/text/reply/element_reader.h"
#include "coordinator/text/reply/json_scanner.h"
#include "coordinator/text/reply/parser.h"
#include "coordinator/text/reply/pattern.h"
#include "coordinator/text/reply/spelling.h"
#include "coordinator/text/reply/tagged_value.h"

namespace lockstep::reply {

// Splits what follows the reasoning into content and calls. A call is reported once its name and
// the start of its arguments have come; until then its text is held, and may yet be content.
class CallParser {
 public:
  explicit CallParser(const Format& format);

  // `ended`: this is the last of the text.
  void push(std::string_view text, bool ended, Delta& delta);

  int calls() const { return calls_; }
  bool unfinished() const { return unfinished_; }

 private:
  enum class State {
    kContent,
    kEarlyArguments,  // of an envelope whose name comes last
    kLateName,
    kJson,
    kKey,
    kValue,
    kElements,
    kMalformed,
    kEnd,
    kTail,
    kNext,
  };

  // Each step takes text or changes the state, or else returns false to wait for more text.
  bool step();
  bool read_content();
  bool read_early_arguments();
  bool read_late_name();
  bool read_json();
  bool read_key();
  bool read_value();
  bool read_elements();
  bool read_malformed();
  bool read_next();
  bool skip(const Match& optional, State next);

  Match here() const { return {std::string_view(text_).substr(at_), ended_}; }
  Match before_key_or_end(const Match& from, const Spelling& spelling) const;
  Match match_head(const Match& from, const Spelling& spelling) const;
  bool may_call(const Spelling& spelling, std::string_view name) const;
  Types types_of(std::string_view key) const;

  void enter_call(const Match& head, const Spelling& spelling);
  void report_call(std::string_view name);
  bool release_held();
  bool give_up();
  void end_text();
  void add_content(std::string_view text);
  std::string& arguments();

  std::span<const Spelling> spellings_;  // none without tools
  std::shared_ptr<const Tools> tools_;
  bool structured_;

  std::string text_;  // between pushes, only the start of a possible marker
  size_t at_ = 0;
  bool ended_ = false;
  Delta* delta_ = nullptr;  // during a push

  State state_ = State::kContent;
  std::string space_;  // white space that is dropped if a call follows
  bool has_content_ = false;
  bool after_call_ = false;
  int calls_ = 0;
  bool unfinished_ = false;

  // Of the current call.
  const Spelling* spelling_ = nullptr;
  const Tool* tool_ = nullptr;  // null if it was not offered
  JsonScanner scanner_;
  TaggedValue value_;
  ElementReader elements_;
  bool has_arguments_ = false;
  std::string held_;  // its text, while it has no name
  std::string held_arguments_;
};

}  // namespace lockstep::reply
