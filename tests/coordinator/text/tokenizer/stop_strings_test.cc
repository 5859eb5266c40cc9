#include "coordinator/text/tokenizer/stop_strings.h"

#include <gtest/gtest.h>

#include <random>

namespace lockstep {
namespace {

using Strings = std::vector<std::string>;

TEST(StopStrings, HoldsBackOnlyWhatMayBeginAStop) {
  StopStrings stops(Strings{"END", "", "é!"});
  EXPECT_EQ(stops.push("the E"), "the ");
  EXPECT_EQ(stops.push("N"), "");
  EXPECT_EQ(stops.push("E"), "EN");
  EXPECT_EQ(stops.push("è"), "Eè");
  EXPECT_EQ(stops.push("é"), "");
  EXPECT_FALSE(stops.stopped());
  EXPECT_EQ(stops.flush(), "é");
  EXPECT_EQ(stops.flush(), "");
}

TEST(StopStrings, GivesNothingAfterAStop) {
  StopStrings stops(Strings{"END"});
  EXPECT_EQ(stops.push("aEN"), "a");
  EXPECT_EQ(stops.push("Db"), "");
  EXPECT_EQ(stops.matched(), "END");
  EXPECT_EQ(stops.push("more"), "");
  EXPECT_EQ(stops.flush(), "");
}

std::string cut_by_brute_force(const std::string& text, const Strings& stops, bool include) {
  for (size_t end = 1; end <= text.size(); ++end) {
    size_t longest = 0;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) longest = std::max(longest, stop.size());
    }
    if (longest > 0) return text.substr(0, include ? end : end - longest);
  }
  return text;
}

TEST(StopStrings, EqualsBruteForceHoweverTheTextIsDivided) {
  std::mt19937 random(1);
  const auto letters = [&](size_t most) {
    std::string text(random() % (most + 1), 'a');
    for (char& letter : text) letter = "aab"[random() % 3];
    return text;
  };
  for (int round = 0; round < 5000; ++round) {
    const Strings strings{letters(8), letters(8), letters(8)};
    const bool include = round % 2 == 0;
    StopStrings stops(strings, include);
    std::string text;
    std::string output;
    for (int i = 0; i < 6; ++i) {
      const std::string piece = letters(5);
      text += piece;
      output += stops.push(piece);
    }
    output += stops.flush();
    ASSERT_EQ(output, cut_by_brute_force(text, strings, include)) << "round " << round;
  }
}

TEST(StopStrings, FollowsALongNearMatch) {
  constexpr size_t kLength = 200'000;
  StopStrings stops(Strings{std::string(kLength, 'a') + "b"});
  std::string output;
  for (size_t i = 0; i < 3 * kLength; ++i) output += stops.push("a");
  output += stops.push("b");
  EXPECT_TRUE(stops.stopped());
  EXPECT_EQ(output.size(), 2 * kLength);
}

}  // namespace
}  // namespace lockstep
