#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "tests/kernels/matrix/choices.h"

// Routers, their tables and their loads, for the tests of routing.

namespace lockstep {

// An equal bias leaves ties as they are.
enum class Bias { kNone, kRandom, kEqual };

struct Router {
  RoutingRule rule;
  Bias bias = Bias::kNone;
  bool by_table = false;

  std::string name() const {
    constexpr const char* kScorings[] = {"softmax", "sigmoid", "sqrt-softplus"};
    return fmt::format("{} of {}, {}, normalize {}, scale {}, {} of {} groups, bias {}, table {}",
                       rule.chosen, rule.experts, kScorings[static_cast<int>(rule.scoring)],
                       rule.normalize, rule.scale, rule.chosen_groups, rule.groups,
                       static_cast<int>(bias), by_table);
  }

  std::vector<float> biases() const {
    return random_matrix(1, rule.experts, DType::kF32, 7, bias == Bias::kRandom ? 0.1f : 0,
                         bias == Bias::kEqual ? 0.25f : 0)
        .values;
  }
};

// Each id's experts, and the ids of some tokens: of every three, one is fed from an earlier step.
class DeviceTable {
 public:
  DeviceTable(Backend& backend, const RoutingRule& rule, int tokens)
      : chosen_(rule.chosen),
        entries_(entries_of(rule)),
        experts_(backend, entries_),
        ids_(backend, each_token(tokens, [](int t) { return t % 3 == 1 ? -1 - t : id_of(t); })),
        fed_(backend, each_token(tokens, id_of)) {}

  ExpertTable view() const { return {experts_.data(), kVocab, ids_.data(), fed_.data()}; }

  std::vector<int> experts_of(int token) const {
    const TokenId id = id_of(token) < kVocab ? id_of(token) : 0;
    const auto first = entries_.begin() + int64_t{id} * chosen_;
    return {first, first + chosen_};
  }

  void fill(float entry) { experts_.write(std::vector(entries_.size(), entry)); }

 private:
  static constexpr int kVocab = 10;

  // Some are past the vocabulary, as after an aborted step.
  static TokenId id_of(int token) { return (token * 7 + 3) % (kVocab + 1); }

  static std::vector<TokenId> each_token(int tokens, TokenId (*id)(int)) {
    std::vector<TokenId> ids(tokens);
    for (int t = 0; t < tokens; ++t) ids[t] = id(t);
    return ids;
  }

  static std::vector<float> entries_of(const RoutingRule& rule) {
    std::vector<float> entries;
    for (const ExpertChoice& choice : random_choices({kVocab, rule.chosen, rule.experts})) {
      entries.push_back(static_cast<float>(choice.expert));
    }
    return entries;
  }

  int chosen_;
  std::vector<float> entries_;
  DeviceArray<float> experts_;
  DeviceArray<TokenId> ids_;
  DeviceArray<TokenId> fed_;
};

inline constexpr Router kDeepSeekV4{{256, 6, Scoring::kSqrtSoftplus, true, 1.5f}, Bias::kRandom};
inline constexpr Router kDeepSeekV4Table{kDeepSeekV4.rule, Bias::kNone, true};
inline constexpr Router kMiniMaxM3{{128, 4, Scoring::kSigmoid, true, 2}, Bias::kRandom};

inline constexpr Router kModelRouters[] = {
    {{8, 2}},
    {{.experts = 60, .chosen = 4, .normalize = false}},
    {{128, 8}},
    {{256, 8, Scoring::kSigmoid, true, 2.5f, 8, 4}, Bias::kRandom},
    {{8, 2, Scoring::kSqrtSoftplus}, Bias::kRandom},
};

// Loads that an op must add to, and one more that it must leave alone.
inline std::vector<ExpertLoad> first_loads(Range held) {
  return std::vector<ExpertLoad>(held.size() + 1, {.tokens = UINT32_MAX, .reads = 5});
}

inline testing::AssertionResult same_loads(const std::vector<ExpertLoad>& got,
                                           const std::vector<ExpertLoad>& expected) {
  const auto [a, b] = std::ranges::mismatch(got, expected);
  if (a == got.end()) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << fmt::format("held expert {} has {} tokens and {} reads, not {} and {}", a - got.begin(),
                        a->tokens, a->reads, b->tokens, b->reads);
}

}  // namespace lockstep
