#include "coordinator/text/reply/json_scanner.h"

#include "coordinator/text/reply/pattern.h"

namespace lockstep::reply {
namespace {

bool is_among(char byte, std::string_view bytes) { return bytes.find(byte) != bytes.npos; }
bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_control(char byte) { return static_cast<unsigned char>(byte) < ' '; }

}  // namespace

bool JsonScanner::take(char byte, std::string& copy) {
  const bool escape = state_ == State::kString && is_control(byte);
  if (!advance(byte)) return false;
  if (escape) {
    append_escaped(byte, copy);
  } else {
    copy += byte;
  }
  return true;
}

bool JsonScanner::complete() const {
  return closers_.empty() && (state_ == State::kAfterValue || number_may_end());
}

bool JsonScanner::number_may_end() const {
  return state_ == State::kZero || state_ == State::kInteger || state_ == State::kFraction ||
         state_ == State::kExponentDigits;
}

bool JsonScanner::advance(char byte) {
  if (in_string()) return continue_string(byte);
  if (state_ >= State::kMinus) {
    return continue_number(byte) || (number_may_end() && follow_value(byte));
  }
  if (state_ == State::kWord) {
    if (byte != word_.front()) return false;
    word_.remove_prefix(1);
    return go(word_.empty() ? State::kAfterValue : State::kWord);
  }
  if (is_space(byte)) return true;
  if (state_ == State::kAfterValue) return follow_value(byte);
  if (state_ == State::kColon) return byte == ':' && go(State::kValue);
  if ((state_ == State::kFirstItem || state_ == State::kFirstKey) && byte == closers_.back()) {
    return follow_value(byte);
  }
  if (state_ == State::kValue || state_ == State::kFirstItem) return begin_value(byte);
  if (byte != '"') return false;
  in_key_ = true;
  return go(State::kString);
}

bool JsonScanner::begin_value(char byte) {
  if (byte == '{' || byte == '[') {
    closers_ += byte == '{' ? '}' : ']';
    return go(byte == '{' ? State::kFirstKey : State::kFirstItem);
  }
  if (byte == '"') {
    in_key_ = false;
    return go(State::kString);
  }
  if (byte == '-') return go(State::kMinus);
  if (is_digit(byte)) return go(byte == '0' ? State::kZero : State::kInteger);
  for (const std::string_view word : {"true", "false", "null"}) {
    if (byte != word.front()) continue;
    word_ = word.substr(1);
    return go(State::kWord);
  }
  return false;
}

bool JsonScanner::follow_value(char byte) {
  if (is_space(byte)) return go(State::kAfterValue);
  if (closers_.empty()) return false;
  if (byte == ',') return go(closers_.back() == '}' ? State::kKey : State::kValue);
  if (byte != closers_.back()) return false;
  closers_.pop_back();
  return go(State::kAfterValue);
}

bool JsonScanner::continue_number(char byte) {
  const bool whole = state_ == State::kZero || state_ == State::kInteger;
  if (byte == '.') return whole && go(State::kPoint);
  if (is_among(byte, "eE")) return (whole || state_ == State::kFraction) && go(State::kExponent);
  if (is_among(byte, "+-")) return state_ == State::kExponent && go(State::kExponentSign);
  if (!is_digit(byte) || state_ == State::kZero) return false;
  if (state_ == State::kMinus) return go(byte == '0' ? State::kZero : State::kInteger);
  if (state_ == State::kPoint) return go(State::kFraction);
  return state_ < State::kExponent || go(State::kExponentDigits);
}

bool JsonScanner::continue_string(char byte) {
  if (state_ == State::kHex) {
    return is_among(byte, "0123456789abcdefABCDEF") &&
           go(--hex_digits_ > 0 ? State::kHex : State::kString);
  }
  if (state_ == State::kEscape) {
    if (byte != 'u') return is_among(byte, "\"\\/bfnrt") && go(State::kString);
    hex_digits_ = 4;
    return go(State::kHex);
  }
  if (byte == '"') return go(in_key_ ? State::kColon : State::kAfterValue);
  return byte != '\\' || go(State::kEscape);
}

void append_escaped(char byte, std::string& json) {
  constexpr std::string_view kShort = "\"\\\n\r\t";
  if (const size_t at = kShort.find(byte); at != kShort.npos) {
    json += {'\\', "\"\\nrt"[at]};
  } else if (is_control(byte)) {
    json += {'\\', 'u', '0', '0', byte < 16 ? '0' : '1', "0123456789abcdef"[byte % 16]};
  } else {
    json += byte;
  }
}

void append_escaped(std::string_view text, std::string& json) {
  for (const char byte : text) append_escaped(byte, json);
}

}  // namespace lockstep::reply
