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

  // For a recurrent model, which scores a prompt and generates by different arithmetic. The first
  // server's rescoring must then be this near its answers, and is what later ones are compared
  // with.
  void allow_rescoring_gap(double gap) { rescoring_gap_ = gap; }

  // The server at this gRPC address must be new, so that its prefix cache is empty.
  Result<CheckResults> check(const std::string& address);

  // Over all the servers so far.
  VerifyDrafts drafts() const { return drafts_; }

 private:
  enum class Way { kPlain, kOneByOne, kWarm, kNoLogprobs, kRescored };

  Status take_reference(const std::string& address);
  Result<Comparison> compare_drafted(const std::string& address);
  Result<Comparison> compare_rescored(const std::string& address, const std::vector<size_t>& cases);
  Result<Comparison> compare(const std::string& address, const std::vector<size_t>& cases,
                             Way way) const;
  Result<std::vector<VerifyAnswer>> ask(const std::string& address,
                                        const std::vector<size_t>& cases, Way way) const;
  Comparison worst_of(const std::vector<size_t>& cases, const std::vector<VerifyAnswer>& answers,
                      const std::vector<VerifyAnswer>& reference,
                      std::optional<double> tolerance) const;

  std::vector<VerifyCase> cases_;
  std::vector<size_t> repeating_;  // indices of cases
  const std::optional<double> tolerance_;
  std::optional<double> rescoring_gap_;
  std::vector<VerifyAnswer> reference_;
  std::vector<VerifyAnswer> rescored_;  // set only with a gap
  VerifyDrafts drafts_;
};

}  // namespace lockstep
