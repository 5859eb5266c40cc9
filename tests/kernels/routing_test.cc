#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <span>
#include <utility>

#include "kernels/random.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/routers.h"

// ChooseExperts and GroupChoices.

namespace lockstep {
namespace {

std::vector<Router> every_router() {
  struct Size {
    int experts, chosen, groups = 1, chosen_groups = 1;
  };
  std::vector<Size> sizes = {
      {1, 1},         {2, 1},         {2, 2},         {8, 2},           {8, 8},
      {16, 16},       {60, 4},        {160, 6},       {256, 8},         {512, 10},
      {512, 16},      {8, 2, 4, 1},   {8, 4, 2, 2},   {60, 5, 3, 2},    {60, 6, 30, 3},
      {160, 6, 8, 3}, {256, 8, 8, 4}, {512, 9, 2, 1}, {512, 16, 32, 5},
  };
  for (int chosen = 1; chosen <= kMaxChosenExperts; ++chosen) sizes.push_back({128, chosen});
  std::vector<Router> routers;
  for (const Size& size : sizes) {
    for (const Scoring scoring : {Scoring::kSoftmax, Scoring::kSigmoid, Scoring::kSqrtSoftplus}) {
      for (const Bias bias : {Bias::kNone, Bias::kRandom, Bias::kEqual}) {
        const uint64_t bits = random_bits(1, routers.size());
        routers.push_back({{size.experts, size.chosen, scoring, bits % 2 == 0,
                            bits % 3 == 0 ? 2.5f : 1, size.groups, size.chosen_groups},
                           bias});
      }
    }
  }
  return routers;
}

// Rows take turns at being of each kind.
constexpr const char* kRowKinds[] = {"smooth", "smooth",    "negative",        "tied",
                                     "zeros",  "far apart", "some not finite", "none finite"};

Matrix random_logits(int tokens, int experts) {
  Matrix logits = random_matrix(tokens, experts, DType::kF32, 1, 3);
  for (int t = 0; t < tokens; ++t) {
    for (int e = 0; e < experts; ++e) {
      const float smooth = logits[t][e];
      const uint64_t pick = random_bits(t, e) % 4;
      const float wild[] = {NAN, -INFINITY, INFINITY, -NAN};
      const float kinds[] = {smooth,
                             smooth,
                             smooth / 2 - 2,
                             std::array{-0.0f, 0.0f, 0.7f, 1.9f}[pick],
                             pick % 2 == 0 ? -0.0f : 0.0f,
                             std::round(smooth * 40) - (t % 16 < 8 ? 0 : 300),
                             pick == 0 ? wild[t / 8 % 4] : smooth,
                             wild[t / 8 % 4]};
      logits[t][e] = kinds[t % std::size(kinds)];
    }
  }
  return logits;
}

// One token by routing_rule.h, in float64.
class Reference {
 public:
  Reference(const Router& router, const float* logits, const std::vector<float>& bias)
      : rule_(router.rule), scores_(logits, logits + rule_.experts) {
    std::vector<double> merits = scores_;
    score();
    if (router.bias != Bias::kNone || rule_.groups > 1) {
      margin_ = 2e-6;
      // A softmax with no finite sum has no agreed scores.
      decided_ = rule_.scoring != Scoring::kSoftmax || !std::isnan(scores_[0]);
      for (int e = 0; e < rule_.experts; ++e) merits[e] = scores_[e] + bias[e];
    }
    for (double& merit : merits) merit = std::isnan(merit) ? -INFINITY : merit;
    experts_ = best(merits, candidates(merits), rule_.chosen);
  }

  // False if float32 may rank otherwise.
  bool decided() const { return decided_; }

  void list(std::vector<int> experts) {
    experts_ = std::move(experts);
    decided_ = true;
  }

  testing::AssertionResult matches(std::span<const ExpertChoice> got) const {
    std::vector<int> experts;
    for (const ExpertChoice& choice : got) experts.push_back(choice.expert);
    const std::set<int> distinct(experts.begin(), experts.end());
    const bool valid = distinct.size() == got.size() && *distinct.begin() >= 0 &&
                       *distinct.rbegin() < rule_.experts;
    if (!valid || (decided_ && experts != experts_)) {
      return testing::AssertionFailure()
             << fmt::format("chose {}, not {}", fmt::join(experts, " "), fmt::join(experts_, " "));
    }
    double sum = 0;
    for (const int expert : experts) sum += scores_[expert];
    for (size_t i = 0; i < got.size(); ++i) {
      const double weight = scores_[experts[i]] / (rule_.normalize ? sum + 1e-20 : 1) * rule_.scale;
      const double error = got[i].weight == weight ? 0 : std::abs(got[i].weight - weight);
      if (std::isnan(weight) || error <= 2e-5 * std::min(weight, 1e30) + 1e-9) continue;
      return testing::AssertionFailure()
             << fmt::format("choice {} has weight {}, not {}", i, got[i].weight, weight);
    }
    return testing::AssertionSuccess();
  }

 private:
  void score() {
    if (rule_.scoring == Scoring::kSigmoid) {
      for (double& score : scores_) score = 1 / (1 + std::exp(-score));
      return;
    }
    if (rule_.scoring == Scoring::kSqrtSoftplus) {
      for (double& score : scores_) score = std::sqrt(std::log1p(std::exp(score)));
      return;
    }
    const double highest = std::ranges::max(scores_);
    for (double& score : scores_) score = std::exp(score - highest);
    const double sum = std::accumulate(scores_.begin(), scores_.end(), 0.0);
    for (double& score : scores_) score /= sum;
  }

  // The experts of the best groups, in order.
  std::vector<int> candidates(const std::vector<double>& merits) {
    const int size = rule_.experts / rule_.groups;
    std::vector<int> groups(rule_.groups);
    std::iota(groups.begin(), groups.end(), 0);
    if (rule_.groups > 1) {
      std::vector<double> sums;
      for (auto first = merits.begin(); first != merits.end(); first += size) {
        double two[2];
        std::partial_sort_copy(first, first + size, two, two + 2, std::greater());
        sums.push_back(two[0] + two[1]);
      }
      groups = best(sums, groups, rule_.chosen_groups);
    }
    std::vector<int> experts;
    for (int e = 0; e < rule_.experts; ++e) {
      if (std::ranges::count(groups, e / size) > 0) experts.push_back(e);
    }
    return experts;
  }

  std::vector<int> best(const std::vector<double>& merits, std::vector<int> among, int count) {
    std::ranges::stable_sort(among, [&](int a, int b) { return merits[a] > merits[b]; });
    for (int i = 0; i < count; ++i) {
      for (const int other : among) {
        const double gap = merits[among[i]] - merits[other];
        if (gap > 0 && gap < margin_) decided_ = false;
      }
    }
    among.resize(count);
    return among;
  }

  RoutingRule rule_;
  std::vector<double> scores_;
  std::vector<int> experts_;
  double margin_ = 0;
  bool decided_ = true;
};

void add_loads(std::vector<ExpertLoad>& loads, const Choices& choices, Range held) {
  const auto lists = choices_by_expert(choices, held);
  for (size_t e = 0; e < lists.size(); ++e) {
    loads[e].tokens += std::ssize(lists[e]);
    loads[e].reads += !lists[e].empty();
  }
}

class Routing : public OnEachDevice {
 protected:
  Choices choose(const Router& router, const Matrix& logits, Padding padding = kDense,
                 const int32_t* slots = nullptr, const ExpertTable& table = {}) const {
    const int chosen = router.rule.chosen;
    const DeviceMatrix device_logits(backend(), logits, DType::kF32, padding);
    const DeviceArray<float> bias(backend(), router.biases());
    const Choices blank(static_cast<size_t>(logits.rows) * chosen, {INT32_MAX, NAN});
    const DeviceChoices out(backend(), blank, chosen, padding.gap);
    backend().run(ChooseExperts{router.rule, device_logits.tensor(),
                                router.bias == Bias::kNone ? nullptr : bias.data(), slots,
                                out.view(), table});
    return out.read();
  }
};
LS_ON_EACH_DEVICE(Routing);

TEST_P(Routing, ChoicesFollowTheRule) {
  constexpr int kTokens = 32;
  for (const Router& router : every_router()) {
    const int chosen = router.rule.chosen;
    const Matrix logits = random_logits(kTokens, router.rule.experts);
    const std::vector<float> bias = router.biases();
    const Choices got = choose(router, logits);
    int decided = 0;
    bool reported = false;
    for (int t = 0; t < kTokens; ++t) {
      const Reference reference(router, logits[t], bias);
      decided += reference.decided();
      const auto result = reference.matches(std::span(got).subspan(int64_t{t} * chosen, chosen));
      if (result || std::exchange(reported, true)) continue;
      ADD_FAILURE() << router.name() << ": token " << t << " (" << kRowKinds[t % 8] << ") "
                    << result.message();
    }
    EXPECT_GE(decided, kTokens / 2) << router.name() << " leaves too little to check";
  }
}

TEST_P(Routing, ATableNamesTheExpertsAndTheirScoresWeighThem) {
  constexpr int kTokens = 13;
  for (const Router& router : every_router()) {
    const int chosen = router.rule.chosen;
    if (chosen != 2 && chosen != 6 && chosen != kMaxChosenExperts) continue;
    // Wide enough that the listed experts of a softmax may have almost none of its sum.
    const Matrix logits = random_matrix(kTokens, router.rule.experts, DType::kF32, 1, 30);
    const DeviceTable table(backend(), router.rule, kTokens);
    const Choices got = choose(router, logits, kDense, nullptr, table.view());
    for (int t = 0; t < kTokens; ++t) {
      Reference reference(router, logits[t], router.biases());
      reference.list(table.experts_of(t));
      ASSERT_TRUE(reference.matches(std::span(got).subspan(int64_t{t} * chosen, chosen)))
          << router.name() << ": token " << t;
    }
  }
}

TEST_P(Routing, AnEntryThatIsNoExpertCountsAsTheFirst) {
  const Router router{{8, 2, Scoring::kSqrtSoftplus}};
  DeviceTable table(backend(), router.rule, 1);
  for (const float entry : {-1.0f, 8.0f, 1e9f}) {
    table.fill(entry);
    const Choices got = choose(router, random_logits(1, 8), kDense, nullptr, table.view());
    EXPECT_TRUE(same_choices(got, {{0, 0.5f}, {0, 0.5f}}, 2)) << entry;
  }
}

TEST_P(Routing, ATokensChoicesDependOnNeitherTheBatchNorTheLayout) {
  for (const Router& router : kModelRouters) {
    const int chosen = router.rule.chosen;
    const Matrix logits = random_logits(kMostTokens, router.rule.experts);
    const Choices all = choose(router, logits);
    for (const int tokens : {1, 2, 7, 8, 9, 33, 129}) {
      const Range rows{tokens * 37 % 160, tokens * 37 % 160 + tokens};
      const Choices expected(all.begin() + rows.begin * chosen, all.begin() + rows.end * chosen);
      for (const Padding padding : {kDense, kStrided, kMisaligned}) {
        EXPECT_TRUE(
            same_choices(choose(router, logits.slice_rows(rows), padding), expected, chosen))
            << router.name() << ", " << tokens << " tokens, gap " << padding.gap;
      }
    }
  }
}

TEST_P(Routing, ATokenWithANegativeSlotChoosesNone) {
  const std::vector<int32_t> slots = {-1, 0, 7, INT32_MIN, INT32_MAX, -2, 1, 2, 3, -1};
  const DeviceArray<int32_t> device_slots(backend(), slots);
  for (const Router& router : kModelRouters) {
    const int chosen = router.rule.chosen;
    const Matrix logits = random_logits(static_cast<int>(slots.size()), router.rule.experts);
    Choices expected = choose(router, logits);
    for (size_t i = 0; i < expected.size(); ++i) {
      if (slots[i / chosen] < 0) expected[i] = {};
    }
    EXPECT_TRUE(
        same_choices(choose(router, logits, kStrided, device_slots.data()), expected, chosen))
        << router.name();
  }
}

std::vector<ChoiceCase> grouping_cases(Spread spread, bool few) {
  if (few) return {{33, 2, 8, spread}, {9, 3, 60, spread, {17, 44}}};
  std::vector<ChoiceCase> cases;
  for (const int tokens : {1, 2, 8, 9, 33, 64, 257, 2048, 8200}) {
    cases.push_back({tokens, 2, 8, spread});
    cases.push_back({tokens, 8, 128, spread});
    cases.push_back({tokens, 3, 60, spread, {17, 44}});
    cases.push_back({tokens, 1, 3, spread, {2, 3}});
    if (tokens <= 2048) cases.push_back({tokens, 16, 512, spread});
    if (tokens <= 2048) cases.push_back({tokens, 6, 160, spread, {0, 53}});
  }
  return cases;
}

TEST_P(Routing, GroupingOrdersTheHeldChoicesAndAddsUpTheirLoads) {
  for (ChoiceCase c : grouping_cases(Spread::kEven, simulated())) {
    // Each grouping finds the one before in its memory.
    DeviceBatch batch(backend(), c, Choices(c.count()), c.tokens % 2 * 3);
    std::vector<ExpertLoad> expected = first_loads(c.held);
    const DeviceArray<ExpertLoad> loads(backend(), expected);
    for (const Spread spread :
         {Spread::kEven, Spread::kSame, Spread::kNoneHeld, Spread::kGarbage, Spread::kSkewed}) {
      c.spread = spread;
      SCOPED_TRACE(c.name());
      const Choices choices = random_choices(c, static_cast<int>(spread));
      const bool counted = spread != Spread::kSkewed;
      batch.choices().write(choices);
      backend().run(GroupChoices{batch.view(), counted ? loads.data() : nullptr});
      if (counted) add_loads(expected, choices, c.held);
      EXPECT_TRUE(is_order_of(batch.read_order(), choices, c.held));
      EXPECT_TRUE(same_loads(loads.read(), expected));
      EXPECT_TRUE(same_choices(batch.choices().read(), choices, c.chosen));
    }
  }
}

TEST_P(Routing, GroupingStaysInBoundsWhenATokenRepeatsAnExpert) {
  for (const ChoiceCase& c : grouping_cases(Spread::kRepeated, simulated())) {
    SCOPED_TRACE(c.name());
    const DeviceBatch batch(backend(), c, random_choices(c));
    backend().run(GroupChoices{batch.view()});
    const HostOrder order = batch.read_order();
    const auto is_choice = [&](int index) { return index >= 0 && index < c.count(); };
    EXPECT_TRUE(std::ranges::all_of(order.choice_of_row, is_choice));
    EXPECT_TRUE(std::ranges::all_of(order.tiles, [&](const ExpertTile& tile) {
      return tile.expert >= 0 && tile.expert < c.held.size() && is_choice(tile.first_choice) &&
             tile.first_row >= 0 && tile.rows > 0 &&
             tile.rows <= std::ssize(order.choice_of_row) - tile.first_row;
    }));
  }
}

}  // namespace
}  // namespace lockstep
