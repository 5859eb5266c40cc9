#include "coordinator/text/reply/call_parser.h"

#include <utility>

namespace lockstep::reply {
namespace {

constexpr std::string_view kNameMember = "~\"name\"~:~\"$\"";

Match arguments_member(const Match& from) {
  return from.then("~\"arguments\"").or_else(from.then("~\"parameters\"")).then("~:~").before("{");
}

std::string_view opener_of(std::string_view key) { return key.substr(0, key.find('@')); }

}  // namespace

CallParser::CallParser(const Format& format)
    : tools_(format.tools), structured_(format.structured) {
  if (tools_) spellings_ = spellings_of(format.syntax.calls);
}

void CallParser::push(std::string_view text, bool ended, Delta& delta) {
  if (spellings_.empty()) {
    delta.content += text;
    return;
  }
  text_ += text;
  ended_ = ended;
  delta_ = &delta;
  while (at_ < text_.size() && step()) {
  }
  if (ended) end_text();
  text_.erase(0, std::exchange(at_, 0));
  if (!delta.calls.empty() && delta.calls.back() == CallDelta{.index = calls_ - 1}) {
    delta.calls.pop_back();
  }
}

bool CallParser::step() {
  switch (state_) {
    case State::kContent:
      return read_content();
    case State::kEarlyArguments:
      return read_early_arguments();
    case State::kLateName:
      return read_late_name();
    case State::kJson:
      return read_json();
    case State::kKey:
      return read_key();
    case State::kValue:
      return read_value();
    case State::kElements:
      return read_elements();
    case State::kMalformed:
      return read_malformed();
    case State::kEnd: {
      // Mistral's models make up an id, and the caller has its own.
      const bool envelope = spelling_->body == Body::kEnvelope;
      const Match id = envelope ? here().maybe("~,~\"id\"~:~\"%\"") : here();
      return skip(id.then(spelling_->end), State::kTail);
    }
    case State::kTail:
      return skip(here().then(spelling_->tail), State::kNext);
    case State::kNext:
      return read_next();
  }
  return false;
}

bool CallParser::read_content() {
  const bool may_begin = !is_space(text_[at_]) && !(structured_ && has_content_);
  for (const Spelling& spelling : may_begin ? spellings_ : spellings_.first(0)) {
    if (spelling.bare() && has_content_) continue;
    const Match head = match_head(here().then(spelling.open), spelling);
    if (head.waits()) return false;
    if (head.no() || !may_call(spelling, head.captured())) continue;
    enter_call(head, spelling);
    return true;
  }
  add_content({&text_[at_++], 1});
  return true;
}

// Matches up to the arguments. It captures no name if that comes after them.
Match CallParser::match_head(const Match& from, const Spelling& spelling) const {
  const Match head = from.then(spelling.head);
  if (spelling.body == Body::kJson) return head.before("{");
  if (spelling.body != Body::kEnvelope) return before_key_or_end(head, spelling);
  const Match object = head.then("{").maybe("~\"type\"~:~\"function\"~,");
  const Match name = object.then(kNameMember);
  const Match found = arguments_member(name.then("~,")).or_else(arguments_member(object));
  return spelling.bare() ? found : found.or_else(name.then("~").before("}"));
}

Match CallParser::before_key_or_end(const Match& from, const Spelling& spelling) const {
  return from.before(opener_of(spelling.key)).or_else(from.before(spelling.end));
}

bool CallParser::may_call(const Spelling& spelling, std::string_view name) const {
  return !spelling.bare() || name.empty() || tools_->find(name) != nullptr;
}

void CallParser::enter_call(const Match& head, const Spelling& spelling) {
  spelling_ = &spelling;
  scanner_ = {};
  has_arguments_ = false;
  const size_t begin = std::exchange(at_, at_ + head.size());
  if (head.captured().empty()) {
    held_.assign(text_, begin, head.size());
    held_arguments_.clear();
    state_ = State::kEarlyArguments;
    return;
  }
  report_call(head.captured());
  if (spelling.body == Body::kTagged) {
    arguments() += '{';
    state_ = State::kKey;
  } else if (spelling.body == Body::kElements) {
    elements_.begin(spelling, tool_, arguments());
    state_ = State::kElements;
  } else if (text_[at_] == '}') {
    arguments() += "{}";
    state_ = State::kEnd;
  } else {
    state_ = State::kJson;
  }
}

void CallParser::report_call(std::string_view name) {
  delta_->calls.push_back({.index = calls_++, .name = std::string(name)});
  tool_ = tools_->find(name);
  space_.clear();
  after_call_ = true;
}

bool CallParser::read_early_arguments() {
  if (!scanner_.take(text_[at_], held_arguments_)) return release_held();
  held_ += text_[at_++];
  if (scanner_.complete()) state_ = State::kLateName;
  return true;
}

bool CallParser::read_late_name() {
  const Match name = here().then("~,").then(kNameMember);
  if (name.waits()) return false;
  if (name.no() || !may_call(*spelling_, name.captured())) return release_held();
  report_call(name.captured());
  arguments() += held_arguments_;
  at_ += name.size();
  state_ = State::kEnd;
  return true;
}

bool CallParser::release_held() {
  add_content(held_);
  state_ = State::kContent;
  return true;
}

bool CallParser::read_json() {
  if (!scanner_.take(text_[at_], arguments())) return give_up();
  ++at_;
  if (scanner_.complete()) state_ = State::kEnd;
  return true;
}

bool CallParser::read_key() {
  const Match end = here().then(spelling_->end);
  if (end.yes()) {
    arguments() += '}';
    state_ = State::kEnd;
    return true;
  }
  const bool typed = !spelling_->json_key.empty();
  const Match plain = here().then(spelling_->key);
  const Match key = typed ? plain.or_else(here().then(spelling_->json_key)) : plain;
  if (end.cut() || plain.cut() || key.cut()) return false;
  if (key.no()) return give_up();

  Types types = types_of(key.captured());
  if (typed && !plain.yes()) types = kAnyType & ~kStringType;
  if (typed && plain.yes() && (types & kStringType) != 0) types = kStringType;
  value_ = TaggedValue(types);
  std::string& json = arguments();
  json += std::exchange(has_arguments_, true) ? ", \"" : "\"";
  append_escaped(key.captured(), json);
  json += "\": ";
  at_ += key.size();
  state_ = State::kValue;
  return true;
}

Types CallParser::types_of(std::string_view key) const {
  if (!tool_) return kAnyType;
  const auto listed = tool_->parameters.find(key);
  return listed == tool_->parameters.end() ? tool_->others : listed->second;
}

// A bare string has no escapes, so a closing tag counts only before another tag.
bool CallParser::read_value() {
  if (!value_.in_json_string()) {
    const Match end = before_key_or_end(here().then(spelling_->value_end), *spelling_);
    if (end.waits()) return false;
    const std::string_view tag = spelling_->value_end.substr(0, spelling_->value_end.size() - 1);
    if (end.yes() || (end.cut() && here().then(tag).yes())) {
      if (!value_.close(arguments())) return give_up();
      at_ += end.size();
      state_ = State::kKey;
      return true;
    }
  }
  if (!value_.take(text_[at_], arguments())) return give_up();
  ++at_;
  return true;
}

bool CallParser::read_elements() {
  std::string_view rest = std::string_view(text_).substr(at_);
  const ElementReader::Outcome outcome = elements_.read(rest, ended_, arguments());
  at_ = text_.size() - rest.size();
  if (outcome == ElementReader::Outcome::kMalformed) return give_up();
  if (outcome == ElementReader::Outcome::kWhole) state_ = State::kEnd;
  return outcome != ElementReader::Outcome::kWaits;
}

// The call has been reported, so the rest of it goes to the client as it is.
bool CallParser::give_up() {
  unfinished_ = true;
  state_ = State::kMalformed;
  return true;
}

bool CallParser::read_malformed() {
  if (!spelling_->recovery.empty()) {
    const Match marker = here().then(spelling_->recovery);
    if (marker.waits()) return false;
    if (marker.yes()) {
      state_ = State::kEnd;
      return true;
    }
  }
  arguments() += text_[at_++];
  return true;
}

// The arguments are whole, so a model may leave out what closes them, or stop inside it.
bool CallParser::skip(const Match& optional, State next) {
  if (optional.waits()) return false;
  if (optional.yes()) at_ += optional.size();
  if (optional.cut()) at_ = text_.size();
  state_ = next;
  return true;
}

bool CallParser::read_next() {
  const Match head = match_head(here().then(spelling_->between), *spelling_);
  if (head.waits()) return false;
  if (head.no() || !may_call(*spelling_, head.captured())) {
    return skip(here().then(spelling_->close), State::kContent);
  }
  enter_call(head, *spelling_);
  return true;
}

void CallParser::end_text() {
  if (state_ == State::kEarlyArguments || state_ == State::kLateName) release_held();
  if (state_ == State::kValue) value_.cut(arguments());
  if (state_ == State::kElements) elements_.cut(arguments());
  if (state_ == State::kJson || state_ == State::kKey || state_ == State::kValue ||
      state_ == State::kElements) {
    unfinished_ = true;
  }
  if (!after_call_) delta_->content += space_;
  space_.clear();
  state_ = State::kContent;
  at_ = text_.size();
}

void CallParser::add_content(std::string_view text) {
  for (const char byte : text) {
    if (is_space(byte)) {
      space_ += byte;
      continue;
    }
    if (has_content_ || !after_call_) delta_->content += space_;
    delta_->content += byte;
    space_.clear();
    has_content_ = true;
    after_call_ = false;
  }
}

std::string& CallParser::arguments() {
  std::vector<CallDelta>& calls = delta_->calls;
  if (calls.empty() || calls.back().index != calls_ - 1) calls.push_back({.index = calls_ - 1});
  return calls.back().arguments;
}

}  // namespace lockstep::reply
