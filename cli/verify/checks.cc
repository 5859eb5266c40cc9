#include "cli/verify/checks.h"

#include <algorithm>

#include "base/cache_group.h"

namespace lockstep {
namespace {

// Its prompt and answer fill no page of the cache, so asking it alone leaves the cache cold.
constexpr size_t kLoneCase = 0;

Result<std::vector<VerifyAnswer>> ask_one_by_one(const std::string& address,
                                                 std::span<const VerifyQuestion> questions) {
  std::vector<VerifyAnswer> answers;
  for (const VerifyQuestion& question : questions) {
    LS_ASSIGN(std::vector<VerifyAnswer> one, ask_together(address, {&question, 1}));
    answers.push_back(std::move(one[0]));
  }
  return answers;
}

}  // namespace

Checker::Checker(std::vector<VerifyCase> cases, const std::vector<VerifyCase>& repeating,
                 std::optional<double> tolerance)
    : cases_(std::move(cases)), tolerance_(tolerance) {
  for (const VerifyCase& request : repeating) {
    repeating_.push_back(cases_.size());
    cases_.push_back(request);
  }
}

Result<CheckResults> Checker::check(const std::string& address) {
  std::vector<size_t> all, greedy;
  for (size_t index = 0; index < cases_.size(); ++index) {
    all.push_back(index);
    if (cases_[index].temperature == 0) greedy.push_back(index);
  }
  CheckResults results;
  auto& [alone, batch, warm, no_logprobs, rescored, drafted] = results;
  if (reference_.empty()) {
    LS_TRY(take_reference(address));
  } else {
    LS_ASSIGN(alone, compare(address, {kLoneCase}, Way::kPlain));
    LS_ASSIGN(batch, compare(address, all, Way::kPlain));
    if (!repeating_.empty()) {
      LS_ASSIGN(drafted, compare_drafted(address));
    }
  }
  LS_ASSIGN(warm, compare(address, all, Way::kWarm));
  // Ranks skip the exchange of logits only in a step where every draw is plain greedy.
  LS_ASSIGN(no_logprobs, compare(address, greedy, Way::kNoLogprobs));
  LS_ASSIGN(rescored, compare_rescored(address, all));
  return results;
}

Status Checker::take_reference(const std::string& address) {
  std::vector<VerifyQuestion> questions;
  for (const VerifyCase& request : cases_) questions.push_back({&request});
  LS_ASSIGN(reference_, ask_one_by_one(address, questions));
  return {};
}

// One at a time, since a server drafts less as its batch grows.
Result<Comparison> Checker::compare_drafted(const std::string& address) {
  LS_ASSIGN(Comparison comparison, compare(address, repeating_, Way::kOneByOne));
  LS_ASSIGN(const VerifyDrafts drafts, count_drafts(address));
  if (drafts.checked == 0) return internal_error("no token was drafted");
  drafts_.checked += drafts.checked;
  drafts_.accepted += drafts.accepted;
  return comparison;
}

// `cases` are all of them.
Result<Comparison> Checker::compare_rescored(const std::string& address,
                                             const std::vector<size_t>& cases) {
  LS_ASSIGN(std::vector<VerifyAnswer> answers, ask(address, cases, Way::kRescored));
  if (!rescoring_gap_) return worst_of(cases, answers, reference_, tolerance_);
  if (!rescored_.empty()) return worst_of(cases, answers, rescored_, tolerance_);
  rescored_ = std::move(answers);
  return worst_of(cases, rescored_, reference_, rescoring_gap_);
}

Result<Comparison> Checker::compare(const std::string& address, const std::vector<size_t>& cases,
                                    Way way) const {
  LS_ASSIGN(const std::vector<VerifyAnswer> answers, ask(address, cases, way));
  if (way == Way::kWarm && std::ssize(cases_.back().prompt) > kPageTokens &&
      std::ranges::max(answers, {}, &VerifyAnswer::cached_tokens).cached_tokens == 0) {
    return internal_error("no repeated prompt was found in the prefix cache");
  }
  return worst_of(cases, answers, reference_, tolerance_);
}

Result<std::vector<VerifyAnswer>> Checker::ask(const std::string& address,
                                               const std::vector<size_t>& cases, Way way) const {
  std::vector<VerifyQuestion> questions;
  for (const size_t index : cases) {
    questions.push_back({&cases_[index], way != Way::kNoLogprobs,
                         way == Way::kRescored ? &reference_[index] : nullptr});
  }
  return (way == Way::kOneByOne ? ask_one_by_one : ask_together)(address, questions);
}

Comparison Checker::worst_of(const std::vector<size_t>& cases,
                             const std::vector<VerifyAnswer>& answers,
                             const std::vector<VerifyAnswer>& reference,
                             std::optional<double> tolerance) const {
  Comparison worst;
  for (auto answer = answers.begin(); const size_t index : cases) {
    const Comparison one = compare_answers(cases_[index], reference[index], *answer++, tolerance);
    worst.largest_gap = std::max(worst.largest_gap, one.largest_gap);
    if (worst.difference.empty()) worst.difference = one.difference;
  }
  return worst;
}

}  // namespace lockstep
