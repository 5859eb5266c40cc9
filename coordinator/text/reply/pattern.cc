#include "coordinator/text/reply/pattern.h"

#include <algorithm>

#include "coordinator/text/reply/tools.h"

namespace lockstep::reply {
namespace {

constexpr std::string_view kSigns = " \n~^$@%";
constexpr size_t kMaxSpaceBytes = 64;
constexpr size_t kMaxKeyBytes = 1024;

std::string_view leading_literal(std::string_view pattern) {
  return pattern.substr(0, pattern.find_first_of(kSigns));
}

}  // namespace

Match Match::then(std::string_view pattern) const {
  Match next = *this;
  while (next.yes() && !pattern.empty()) {
    if (const std::string_view literal = leading_literal(pattern); !literal.empty()) {
      next.take_literal(literal);
      pattern.remove_prefix(literal.size());
      continue;
    }
    const char sign = pattern.front();
    pattern.remove_prefix(1);
    if (sign == '@') {
      next.take_key(leading_literal(pattern));
    } else if (sign == '$' || sign == '%') {
      const std::string_view name = next.take_while(is_name_byte, Tools::kMaxNameBytes);
      if (next.yes() && name.empty()) next.state_ = State::kNo;
      if (sign == '$') next.captured_ = name;
    } else if (sign == '^') {
      next.take_while([](char byte) { return byte == '\n'; }, 1);
    } else {
      next.take_while(is_space, kMaxSpaceBytes);
    }
  }
  return next;
}

Match Match::before(std::string_view pattern) const {
  Match same = *this;
  same.state_ = then(pattern).state_;
  return same;
}

void Match::take_literal(std::string_view literal) {
  const std::string_view next = text_.substr(at_, literal.size());
  if (!literal.starts_with(next)) {
    state_ = State::kNo;
  } else if (next.size() < literal.size()) {
    state_ = State::kCut;
  }
  at_ += next.size();
}

std::string_view Match::take_while(bool (*allowed)(char), size_t most) {
  const size_t begin = at_;
  while (at_ < text_.size() && at_ - begin < most && allowed(text_[at_])) ++at_;
  if (at_ == text_.size() && at_ - begin < most) state_ = State::kCut;
  return text_.substr(begin, at_ - begin);
}

void Match::take_key(std::string_view end) {
  const size_t most = kMaxKeyBytes + end.size();
  const std::string_view window = text_.substr(at_, most);
  const size_t size = window.find(end);
  if (size == std::string_view::npos) {
    state_ = window.size() < most ? State::kCut : State::kNo;
    return;
  }
  captured_ = window.substr(0, size);
  at_ += size;
}

std::string spell(std::string_view pattern, std::string_view name) {
  std::string text;
  for (const char sign : pattern) {
    if (sign == '$' || sign == '@') {
      text += name;
    } else if (sign != '~') {
      text += sign == '^' ? '\n' : sign;
    }
  }
  return text;
}

}  // namespace lockstep::reply
