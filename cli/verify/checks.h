#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "cli/verify/client.h"

namespace lockstep {

inline constexpr std::array kCheckNames{"alone", "batch", "warm cache", "no logprobs", "rescored"};

// In the order of kCheckNames. A check that cannot be made on a server is unset.
using CheckResults = std::array<std::optional<Comparison>, kCheckNames.size()>;

// Asks servers the same things in every way. What the first says to each request alone is the
// reference for all the rest.
class Checker {
 public:
  Checker(std::vector<VerifyCase> cases, std::optional<double> tolerance);

  // The server at this gRPC address must be new, so that its prefix cache is empty.
  Result<CheckResults> check(const std::string& address);

 private:
  enum class Way { kPlain, kWarm, kNoLogprobs, kRescored };

  Status take_reference(const std::string& address);
  Result<Comparison> compare(const std::string& address, const std::vector<size_t>& cases,
                             Way way) const;

  const std::vector<VerifyCase> cases_;
  const std::optional<double> tolerance_;
  std::vector<VerifyAnswer> reference_;
};

}  // namespace lockstep
