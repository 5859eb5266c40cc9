#include "coordinator/text/reply/tagged_value.h"

#include "coordinator/text/reply/pattern.h"

namespace lockstep::reply {
namespace {

struct Word {
  std::string_view python;
  std::string_view json;
  Types type;
};

// Qwen3-Coder's template prints scalars as Python does, and so do its models.
constexpr Word kWords[] = {
    {"True", "true", kBooleanType},
    {"False", "false", kBooleanType},
    {"None", "null", kNullType},
};

Types type_begun_by(char byte) {
  if (byte == '{') return kObjectType;
  if (byte == '[') return kArrayType;
  if (byte == 'n') return kNullType;
  return byte == 't' || byte == 'f' ? kBooleanType : kNumberType;
}

}  // namespace

bool TaggedValue::take(char byte, std::string& json) {
  const bool no_string = (allowed_ & kStringType) == 0;
  if (mode_ == Mode::kUndecided && no_string && !begun_ && (byte == '{' || byte == '[')) {
    mode_ = Mode::kJson;
  }
  if (mode_ == Mode::kJson) return scanner_.take(byte, json);
  if (mode_ == Mode::kUndecided) {
    held_ += byte;
    if (!may_be_other(byte)) become_string(json);
  } else {
    append_escaped(byte, json);
  }
  return true;
}

bool TaggedValue::may_be_other(char byte) {
  const bool first = !begun_ && !is_space(byte);
  begun_ = begun_ || first;
  for (const Word& word : kWords) {
    if ((allowed_ & word.type) == 0) continue;
    if (word.python.starts_with(held_)) return true;
    if (held_.front() == word.python.front()) return false;
  }
  if ((allowed_ & kStringType) != 0) {
    if (!begun_) return false;
    if (first && (byte == '"' || (allowed_ & type_begun_by(byte)) == 0)) return false;
  }
  return scanner_.take(byte, held_json_);
}

void TaggedValue::become_string(std::string& json) {
  mode_ = Mode::kString;
  json += '"';
  append_escaped(held_, json);
}

bool TaggedValue::close(std::string& json) {
  if (mode_ == Mode::kJson) return scanner_.complete();
  if (mode_ == Mode::kUndecided) {
    for (const Word& word : kWords) {
      if (held_ != word.python) continue;
      json += word.json;
      return true;
    }
    if (scanner_.complete()) {
      json += held_json_;
      return true;
    }
    become_string(json);
  }
  json += '"';
  return true;
}

void TaggedValue::cut(std::string& json) {
  if (mode_ != Mode::kUndecided || held_.empty()) return;
  if (held_json_.empty()) return become_string(json);
  json += held_json_;
}

}  // namespace lockstep::reply
