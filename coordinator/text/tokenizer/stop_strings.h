#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// Cuts a stream of text at a stop string. The result does not depend on how the text is divided
// into pieces: the string that ends first wins, and the longest of those that end together. Given
// valid UTF-8, it returns valid UTF-8. Work is linear in the text for each stop string.
class StopStrings {
 public:
  // Empty strings are ignored. With `include_stop` the output ends with the stop string.
  explicit StopStrings(std::span<const std::string> stops, bool include_stop = false);

  // The text that is now known to come before any stop string. Nothing once stopped.
  std::string push(std::string_view text);

  // Ends the stream: the text that was held back because it might have begun a stop string.
  std::string flush();

  bool stopped() const { return matched_.has_value(); }
  const std::optional<std::string>& matched() const { return matched_; }

 private:
  // A Knuth-Morris-Pratt matcher.
  struct Matcher {
    explicit Matcher(std::string stop);
    void advance(char byte);

    std::string text;
    std::vector<size_t> border;  // [n]: the longest proper prefix of text[0, n) that also ends it
    size_t length = 0;           // the stream ends with this much of `text`
  };

  // The end of the stream so far that may begin a stop string.
  std::string_view held() const;

  std::vector<Matcher> matchers_;  // longest first
  bool include_stop_;
  std::optional<std::string> matched_;
};

}  // namespace lockstep
