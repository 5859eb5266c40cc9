#include "cli/verify/cases.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

namespace lockstep {
namespace {

constexpr int kOutputTokens = 10;
constexpr int kRepeatingTokens = 40;  // of a prompt, and of its answer

struct Recipe {
  int prompt_length;
  float temperature;
  int top_k = 0;
  float top_p = 1;
};

// Prompts below, on and just past a page's border, and over several chunks and attention segments.
constexpr Recipe kRecipes[] = {
    {1, 1}, {9, 0}, {16, 0.7F, 40}, {33, 0}, {127, 1.2F, 0, 0.9F}, {600, 0},
};

class Comparer {
 public:
  explicit Comparer(std::optional<double> tolerance) : tolerance_(tolerance) {}

  // Each returns a difference, or nothing.

  std::string scores(const ScoredToken& expected, const ScoredToken& got) {
    if (!agree(expected.logprob, got.logprob)) {
      return fmt::format("the logprob of token {} is {}, and was {}", got.id, got.logprob,
                         expected.logprob);
    }
    if (got.top.size() != expected.top.size()) {
      return fmt::format("{} alternatives came, and {} before", got.top.size(),
                         expected.top.size());
    }
    // Near ties may change places within a tolerance, but the sorted values stay close.
    for (size_t place = 0; place < got.top.size(); ++place) {
      const Candidate& before = expected.top[place];
      const Candidate& now = got.top[place];
      if (agree(before.logprob, now.logprob) && (tolerance_ || now.id == before.id)) continue;
      return fmt::format("alternative {} is token {} at {}, and was token {} at {}", place, now.id,
                         now.logprob, before.id, before.logprob);
    }
    return "";
  }

  std::string other_choice(const ScoredToken& expected, TokenId got, bool greedy) const {
    if (tolerance_ && (!greedy || could_be_best(expected, got))) return "";
    return fmt::format("the token is {}, and was {}", got, expected.id);
  }

  double largest_gap() const { return largest_gap_; }

 private:
  bool agree(float expected, float got) {
    if (std::bit_cast<uint32_t>(expected) == std::bit_cast<uint32_t>(got)) return !std::isnan(got);
    const double gap = std::abs(double{expected} - got);
    largest_gap_ = std::max(largest_gap_, gap);
    return tolerance_ && gap <= *tolerance_;
  }

  // A token that is not listed is no likelier than the last that is.
  bool could_be_best(const ScoredToken& expected, TokenId id) const {
    if (expected.top.empty()) return false;
    const auto listed = std::ranges::find(expected.top, id, &Candidate::id);
    const float logprob = (listed == expected.top.end() ? expected.top.back() : *listed).logprob;
    return expected.logprob - logprob <= 2 * *tolerance_;
  }

  const std::optional<double> tolerance_;
  double largest_gap_ = 0;
};

}  // namespace

std::vector<VerifyCase> verify_cases(int vocab_size, int context) {
  const int max_tokens = std::min(kOutputTokens, context / 2);
  std::mt19937 random;  // the standard fixes its values
  std::vector<Recipe> recipes(std::begin(kRecipes), std::end(kRecipes));
  if (context > kVerifyContext) recipes.push_back({context, 0});
  std::vector<VerifyCase> cases;
  for (const Recipe& recipe : recipes) {
    // One position stays free, so that the prompt and its answer can be sent as a prompt.
    std::vector<TokenId> prompt(std::clamp(context - max_tokens - 1, 1, recipe.prompt_length));
    for (TokenId& id : prompt) id = static_cast<TokenId>(random() % vocab_size);
    cases.push_back({fmt::format("the {} request with a {}-token prompt",
                                 recipe.temperature == 0 ? "greedy" : "sampled", prompt.size()),
                     prompt, max_tokens, recipe.temperature, recipe.top_k, recipe.top_p, random()});
  }
  return cases;
}

// A trained model goes on with the cycle. The biases make any model draw one of two tokens.
std::vector<VerifyCase> repeating_cases(int vocab_size, int context) {
  constexpr int kPeriod = 7;
  const int tokens = std::clamp((context - 1) / 2, 1, kRepeatingTokens);
  const TokenId usual = vocab_size / 3;
  const TokenId rare = vocab_size / 2;
  VerifyCase cycle{.name = "the greedy request that repeats", .max_tokens = tokens};
  VerifyCase pair{.name = "the sampled request of two tokens",
                  .max_tokens = tokens,
                  .temperature = 1,
                  .biases = {{usual, 100}, {rare, 98}}};
  for (int index = 0; index < tokens; ++index) {
    cycle.prompt.push_back(vocab_size * (index % kPeriod) / kPeriod);
    pair.prompt.push_back(index % kPeriod == 0 ? rare : usual);
  }
  return {cycle, pair};
}

Comparison compare_answers(const VerifyCase& request, const VerifyAnswer& reference,
                           const VerifyAnswer& answer, std::optional<double> tolerance) {
  if (answer.tokens.size() != reference.tokens.size()) {
    return {.difference = fmt::format("{}: {} tokens came, and {} before", request.name,
                                      answer.tokens.size(), reference.tokens.size())};
  }
  Comparer comparer(tolerance);
  for (size_t index = 0; index < answer.tokens.size(); ++index) {
    const ScoredToken& expected = reference.tokens[index];
    const ScoredToken& got = answer.tokens[index];
    std::string difference;
    if (got.id != expected.id) {
      difference = comparer.other_choice(expected, got.id, request.temperature == 0);
    } else if (answer.scored) {
      difference = comparer.scores(expected, got);
    }
    if (!difference.empty()) {
      return {comparer.largest_gap(),
              fmt::format("{}, output position {}: {}", request.name, index, difference)};
    }
    if (got.id != expected.id) break;
  }
  return {comparer.largest_gap()};
}

}  // namespace lockstep
