#include "coordinator/text/tokenizer/stop_strings.h"

#include <algorithm>
#include <functional>

namespace lockstep {
namespace {

// The first `size` bytes of `head` followed by `tail`.
std::string front_of(std::string_view head, std::string_view tail, size_t size) {
  std::string text(head.substr(0, size));
  text += tail.substr(0, size - text.size());
  return text;
}

}  // namespace

StopStrings::Matcher::Matcher(std::string stop) : text(std::move(stop)), border(text.size() + 1) {
  for (size_t n = 2; n <= text.size(); ++n) {
    advance(text[n - 1]);
    border[n] = length;
  }
  length = 0;
}

void StopStrings::Matcher::advance(char byte) {
  while (length > 0 && text[length] != byte) length = border[length];
  if (text[length] == byte) ++length;
}

StopStrings::StopStrings(std::span<const std::string> stops, bool include_stop)
    : include_stop_(include_stop) {
  for (const std::string& stop : stops) {
    if (!stop.empty()) matchers_.emplace_back(stop);
  }
  std::ranges::sort(matchers_, std::greater<>(),
                    [](const Matcher& matcher) { return matcher.text.size(); });
}

std::string_view StopStrings::held() const {
  std::string_view longest;
  // Text is held only so that it can be left out.
  if (include_stop_ || stopped()) return longest;
  for (const Matcher& matcher : matchers_) {
    if (matcher.length > longest.size()) longest = {matcher.text.data(), matcher.length};
  }
  return longest;
}

std::string StopStrings::push(std::string_view text) {
  if (stopped()) return {};
  const std::string_view before = held();
  for (size_t at = 0; at < text.size(); ++at) {
    for (Matcher& matcher : matchers_) {
      matcher.advance(text[at]);
      if (matcher.length < matcher.text.size()) continue;
      matched_ = matcher.text;
      return front_of(before, text, before.size() + at + 1 - (include_stop_ ? 0 : matcher.length));
    }
  }
  return front_of(before, text, before.size() + text.size() - held().size());
}

std::string StopStrings::flush() {
  std::string text(held());
  for (Matcher& matcher : matchers_) matcher.length = 0;
  return text;
}

}  // namespace lockstep
