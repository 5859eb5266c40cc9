#pragma once

#include <string>
#include <string_view>

namespace lockstep::reply {

// Checks one JSON value a byte at a time, and copies it. The one liberty: a control character in a
// string, such as a raw line break, is accepted and copied as its escape.
class JsonScanner {
 public:
  // False, with nothing changed, if the byte cannot come next. Inside a character it never is.
  bool take(char byte, std::string& copy);

  // The bytes so far are a whole value.
  bool complete() const;
  bool in_string() const { return state_ >= State::kString; }

 private:
  enum class State {
    kValue,
    kFirstItem,
    kFirstKey,
    kKey,
    kColon,
    kAfterValue,
    kWord,  // true, false or null
    kMinus,
    kZero,
    kInteger,
    kPoint,
    kFraction,
    kExponent,
    kExponentSign,
    kExponentDigits,
    kString,
    kEscape,
    kHex,
  };

  bool go(State state) {
    state_ = state;
    return true;
  }
  bool advance(char byte);
  bool begin_value(char byte);
  bool follow_value(char byte);
  bool continue_number(char byte);
  bool continue_string(char byte);
  bool number_may_end() const;

  State state_ = State::kValue;
  std::string closers_;    // of the open arrays and objects
  std::string_view word_;  // what is left of it
  int hex_digits_ = 0;     // still to come
  bool in_key_ = false;
};

// Appends a byte as it is written inside a JSON string.
void append_escaped(char byte, std::string& json);
void append_escaped(std::string_view text, std::string& json);

}  // namespace lockstep::reply
