#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "coordinator/text/reply/parser.h"
#include "coordinator/text/tokenizer/unicode.h"

namespace lockstep::reply {

struct Whole {
  Delta all;
  bool unfinished = false;

  void add(const Delta& delta) {
    all.reasoning += checked(delta.reasoning);
    all.content += checked(delta.content);
    for (const CallDelta& call : delta.calls) {
      const bool first = call.index == std::ssize(all.calls);
      EXPECT_EQ(first, !call.name.empty());
      if (first) all.calls.push_back({call.index, checked(call.name)});
      all.calls.at(call.index).arguments += checked(call.arguments);
    }
  }

  static const std::string& checked(const std::string& piece) {
    EXPECT_FALSE(bpe::find_invalid_utf8(piece)) << piece;
    return piece;
  }

  // reasoning|content|name(arguments)..., and ! if unfinished
  std::string shown() const {
    std::string text = all.reasoning + "|" + all.content + "|";
    for (const CallDelta& call : all.calls) text += call.name + "(" + call.arguments + ")";
    return unfinished ? text + "!" : text;
  }
};

inline size_t next_border(std::string_view text, size_t at) {
  while (at < text.size() && (text[at] & 0xc0) == 0x80) ++at;
  return std::min(at, text.size());
}

// In pieces of about `step` bytes.
inline Whole parse(const Format& format, std::string_view text, size_t step = 1 << 30,
                   bool end = true) {
  Parser parser(format);
  Whole whole;
  while (!text.empty()) {
    const size_t size = next_border(text, step);
    Delta delta;
    parser.push(text.substr(0, size), delta);
    whole.add(delta);
    text.remove_prefix(size);
  }
  Delta last;
  if (end) parser.finish(last);
  whole.add(last);
  whole.unfinished = parser.unfinished();
  EXPECT_EQ(parser.calls(), std::ssize(whole.all.calls));
  return whole;
}

}  // namespace lockstep::reply
