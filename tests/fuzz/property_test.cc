// The fuzz targets, on seeded mutations of their seeds and on every input that ever failed.

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>

#include "system/log.h"
#include "tests/fuzz/regressions.h"
#include "tests/fuzz/targets/mutator.h"
#include "tests/fuzz/targets/target.h"

namespace lockstep::fuzz {
namespace {

constexpr uint32_t kMutations = 400;

// A broken property aborts, so the handler of the signal names the input.
std::string last_words;

void say_last_words(int signal) {
  std::ignore = write(STDERR_FILENO, last_words.data(), last_words.size());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

class Properties : public testing::TestWithParam<const Target*> {
 protected:
  static void SetUpTestSuite() {
    configure_log("fuzz_test", LogLevel::kError);
    for (const int signal : {SIGABRT, SIGFPE, SIGSEGV}) std::signal(signal, say_last_words);
  }

  static bool run(const std::string& input) {
    last_words = "The input was " + testing::PrintToString(input) + "\n";
    return GetParam()->run(input);
  }
};

TEST_P(Properties, HoldForSeeds) {
  for (const std::string& seed : GetParam()->seeds()) EXPECT_TRUE(run(seed)) << last_words;
}

TEST_P(Properties, HoldForMutations) {
  const std::vector<std::string> seeds = GetParam()->seeds();
  Mutator mutator(GetParam()->words);
  uint32_t taken = 0;
  for (uint32_t i = 0; i < kMutations; ++i)
    taken += run(mutator.mutate(seeds[i % seeds.size()], i));
  // Both ways out of the parser were tried.
  EXPECT_GT(taken, 0u);
  EXPECT_LT(taken, kMutations);
}

INSTANTIATE_TEST_SUITE_P(Parsers, Properties, testing::ValuesIn(kTargets),
                         [](const auto& test) { return test.param->name; });

TEST(Regressions, StayFixed) {
  for (const Regression& regression : regressions()) {
    last_words = "The input was " + testing::PrintToString(regression.input) + "\n";
    EXPECT_EQ(regression.target->run(regression.input), regression.taken) << last_words;
  }
}

}  // namespace
}  // namespace lockstep::fuzz
