#pragma once

#include <random>
#include <string>
#include <string_view>

#include "tests/coordinator/text/reply/whole_reply.h"

namespace lockstep::reply {

inline std::string mutated(std::string text, std::string_view other, std::mt19937& random) {
  const auto border = [&](std::string_view of) {
    return next_border(of, random() % (of.size() + 1));
  };
  for (int edits = 1 + static_cast<int>(random() % 3); edits > 0; --edits) {
    const size_t at = border(text);
    const size_t end = next_border(text, at + (random() % 8 ? random() % 4 : text.size()));
    const size_t from = border(other);
    text.replace(at, end - at, other.substr(from, next_border(other, from + random() % 20) - from));
  }
  return text;
}

}  // namespace lockstep::reply
