#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

// Calls into XGrammar that cannot throw, log or run for long.
namespace lockstep::grammar {

// Every printed grammar ends with this byte, and no token that holds it is ever allowed. An output
// may end where the byte would be accepted. It gives a last repetition the literal after it that
// XGrammar needs to count quickly.
inline constexpr char kEndByte = '\0';

// Runs XGrammar's code, and takes its steps from `budget`. `job` is a verb for the error. What the
// work was changing when it failed is no longer usable.
Status run_within(int64_t& budget, std::string_view job, const std::function<void()>& work);

struct Bound {
  double value = 0;
  bool exclusive = false;
};

// Regular expressions for the numerals in a range. Decimals have at most six places.
Result<std::string> integers_between(std::optional<int64_t> least, std::optional<int64_t> most);
Result<std::string> decimals_between(std::optional<Bound> lower, std::optional<Bound> upper);

}  // namespace lockstep::grammar
