#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <exception>
#include <string>

#include "tests/sim/world.h"

namespace lockstep::sim {
namespace {

using testing::HasSubstr;

// Kept where a signal handler can reach it, since a failed LS_CHECK aborts.
std::string how_to_rerun;

void explain_abort(int) {
  [[maybe_unused]] const auto written =
      write(STDERR_FILENO, how_to_rerun.data(), how_to_rerun.size());
}

std::optional<uint64_t> number_in(const char* variable) {
  const char* const text = std::getenv(variable);
  return text ? std::optional<uint64_t>(std::stoull(text)) : std::nullopt;
}

// The rule that the run broke, or nothing.
std::string violation(const Scenario& scenario, uint64_t seed, Tally& total, bool tracing = false) {
  World world(scenario, seed, tracing);
  try {
    world.run();
  } catch (const std::exception& error) {
    return error.what();
  }
  for (const auto& [what, times] : world.tally()) total[what] += times;
  return "";
}

void print(const Tally& tally) {
  for (const auto& [what, times] : tally) fmt::print("{:>9}  {}\n", times, what);
}

TEST(Simulation, TheClusterComesThroughEveryStorm) {
  const std::optional<uint64_t> only = number_in("LOCKSTEP_SIM_SEED");
  const uint64_t first = only.value_or(0);
  const uint64_t seeds = only ? 1 : number_in("LOCKSTEP_SIM_SEEDS").value_or(1000);
  const auto previous_handler = std::signal(SIGABRT, explain_abort);
  Tally tally;
  int failures = 0;
  for (uint64_t seed = first; seed < first + seeds && failures < 10; ++seed) {
    how_to_rerun = fmt::format(
        "seed {0} failed; trace it with LOCKSTEP_SIM_SEED={0} build/bin/sim_test "
        "--gtest_filter='*EveryStorm'\n",
        seed);
    const std::string broken = violation(random_scenario(seed), seed, tally, only.has_value());
    if (broken.empty()) continue;
    ADD_FAILURE() << broken << "\n" << how_to_rerun;
    ++failures;
  }
  std::signal(SIGABRT, previous_handler);
  print(tally);
  if (seeds < 1000 || failures > 0) return;

  // The storms were real, and nearly every request came through them.
  for (int fault = 0; fault < static_cast<int>(Fault::kCount); ++fault) {
    const char* const name = name_of(static_cast<Fault>(fault));
    EXPECT_GE(tally[name], 100) << name;
  }
  for (const char* outcome :
       {"forming failed", "forming timed out", "poison failed", "preemption", "prefix hit",
        "queue full", "rank could not abort", "rank noticed a loss", "replica broke",
        "request cut off", "request finished after a replay", "request finished alone",
        "request found no replica", "worker dismissed as hung", "worker dropped as silent",
        "worker refused", "request taken in a drain delay", "step of several attention groups",
        kExpertTokens}) {
    EXPECT_GE(tally[outcome], 25) << outcome;
  }
  EXPECT_GT(tally["request finished"],
            20 * (tally["request found no replica"] + tally["request died three times"]));
}

TEST(Simulation, ASeedRepeatsItself) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    Tally first;
    Tally second;
    violation(random_scenario(seed), seed, first);
    violation(random_scenario(seed), seed, second);
    EXPECT_EQ(first, second);
  }
}

TEST(Simulation, PlantedBugsAreCaught) {
  const std::pair<Bug, const char*> cases[] = {
      {Bug::kReplayForgetsAToken, "no token is lost, repeated or changed"},
      {Bug::kReplayIsLost, "every request ends"},
      {Bug::kCancelIsLost, "two batches at most"},
      {Bug::kTokenIsLost, "no token is lost, repeated or changed"},
      {Bug::kLastUpdateIsRepeated, "no update follows the last"},
      {Bug::kFamilyIsHidden, "no token is lost, repeated or changed"},
      {Bug::kHangIsHidden, "every request ends"},
      {Bug::kStepNeverRetires, "no page is leaked"},
      {Bug::kExpertLoadsAreDoubled, "no token of an expert is counted twice"},
  };
  for (const auto& [bug, rule] : cases) {
    std::string broken;
    for (uint64_t seed = 0; seed < 300 && broken.find(rule) == std::string::npos; ++seed) {
      Scenario scenario = random_scenario(seed);
      scenario.bug = bug;
      Tally tally;
      broken = violation(scenario, seed, tally);
    }
    EXPECT_THAT(broken, HasSubstr(rule)) << "bug " << static_cast<int>(bug);
  }
}

TEST(Simulation, AThousandAndTwentyFourWorkers) {
  for (const auto& [ranks, replicas] : {std::pair(1, 1000), std::pair(4, 250)}) {
    Tally tally;
    EXPECT_EQ(violation(large_scenario(1024, ranks, replicas), 1, tally), "") << ranks << " ranks";
    EXPECT_GT(tally["request finished"], 5000);
    EXPECT_GT(tally["request finished after a replay"], 50);
  }
}

}  // namespace
}  // namespace lockstep::sim
