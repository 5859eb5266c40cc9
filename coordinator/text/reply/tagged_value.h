#pragma once

#include <string>

#include "coordinator/text/reply/json_scanner.h"
#include "coordinator/text/reply/tools.h"

namespace lockstep::reply {

// Turns a value that stands between tags into JSON. It is a string unless it is JSON of another
// type that is allowed, and is held back only while it may be either.
class TaggedValue {
 public:
  explicit TaggedValue(Types allowed = kAnyType) : allowed_(allowed) {}

  // False if an array or object, which has been given out in part, turns out malformed.
  bool take(char byte, std::string& json);
  // The closing tag came. False likewise.
  bool close(std::string& json);
  // The text ended first: gives out what is held.
  void cut(std::string& json);

  // Inside a JSON string, a closing tag is only text.
  bool in_json_string() const { return mode_ != Mode::kString && scanner_.in_string(); }

 private:
  enum class Mode { kUndecided, kString, kJson };

  bool may_be_other(char byte);
  void become_string(std::string& json);

  Types allowed_;
  Mode mode_ = Mode::kUndecided;
  JsonScanner scanner_;
  // While undecided:
  std::string held_;
  std::string held_json_;
  bool begun_ = false;  // by more than white space
};

}  // namespace lockstep::reply
