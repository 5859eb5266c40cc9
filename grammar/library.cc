#include "grammar/library.h"

#include <limits>
#include <stdexcept>
#include <utility>

namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();
thread_local int64_t steps_left = kUnlimited;

struct OutOfSteps {};

}  // namespace

namespace xgrammar {

// These two are in a header that XGrammar does not publish.
std::string GenerateRangeRegex(std::optional<int64_t> start, std::optional<int64_t> end);
std::string GenerateFloatRangeRegex(std::optional<double> start, std::optional<double> end,
                                    bool exclusive_start, bool exclusive_end);

// cmake/xgrammar.cmake leaves these three for us to define. Messages quote grammars and tokens.
[[noreturn]] void LogFatalImpl(const std::string&, int, const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string&, int, int, const std::string&) {}

void CountStep() {
  if (--steps_left < 0) throw OutOfSteps();
}

}  // namespace xgrammar

namespace lockstep::grammar {

Status run_within(int64_t& budget, std::string_view job, const std::function<void()>& work) {
  Status status;
  steps_left = budget;
  try {
    work();
  } catch (const OutOfSteps&) {
    status = invalid(
        "the grammar is too costly to {}; simplify its patterns, counts and ambiguous rules", job);
  } catch (const std::exception&) {
    status = invalid("XGrammar failed to {} the grammar", job);
  }
  budget = std::exchange(steps_left, kUnlimited);
  return status;
}

Result<std::string> integers_between(std::optional<int64_t> least, std::optional<int64_t> most) {
  std::string regex;
  int64_t budget = kUnlimited;
  LS_TRY(run_within(budget, "write", [&] { regex = xgrammar::GenerateRangeRegex(least, most); }));
  return regex;
}

Result<std::string> decimals_between(std::optional<Bound> lower, std::optional<Bound> upper) {
  const auto value = [](std::optional<Bound> bound) {
    return bound ? std::optional(bound->value) : std::nullopt;
  };
  std::string regex;
  int64_t budget = kUnlimited;
  LS_TRY(run_within(budget, "write", [&] {
    regex = xgrammar::GenerateFloatRangeRegex(value(lower), value(upper), lower && lower->exclusive,
                                              upper && upper->exclusive);
  }));
  return regex;
}

}  // namespace lockstep::grammar
