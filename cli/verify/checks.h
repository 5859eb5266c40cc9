#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "cli/verify/client.h"

namespace lockstep {

// The last is made only with speculation.
inline constexpr std::array kCheckNames{"alone",       "batch",    "warm cache",
                                        "no logprobs", "rescored", "drafts"};

// In the order of kCheckNames. A check that cannot be made on a server is unset.
using CheckResults = std::array<std::optional<Comparison>, kCheckNames.size()>;

// Asks servers the same things in every way. What the first says to each request alone is the
// reference for all the rest.
class Checker {
 public:
  // If there are `repeating` cases, every server but the first must speculate.
  Checker(std::vector<VerifyCase> cases, const std::vector<VerifyCase>& repeating,
          std::optional<double> tolerance);

  // The server at this gRPC address must be new, so that its prefix cache is empty.
  Result<CheckResults> check(const std::string& address);

  // Over all the servers so far.
  VerifyDrafts drafts() const { return drafts_; }

 private:
  enum class Way { kPlain, kOneByOne, kWarm, kNoLogprobs, kRescored };

  Status take_reference(const std::string& address);
  Result<Comparison> compare_drafted(const std::string& address);
  Result<Comparison> compare(const std::string& address, const std::vector<size_t>& cases,
                             Way way) const;

  std::vector<VerifyCase> cases_;
  std::vector<size_t> repeating_;  // indices of cases
  const std::optional<double> tolerance_;
  std::vector<VerifyAnswer> reference_;
  VerifyDrafts drafts_;
};

}  // namespace lockstep
