#include "tests/kernels/matrix/choices.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <span>

#include "kernels/random.h"

namespace lockstep {
namespace {

// An op that took this for a choice would count it, and spoil a sum with it.
constexpr ExpertChoice kGap{0, 0x1p100f};

constexpr int32_t kPoisonWord = 0x7f7f7f7f;
constexpr int kGuardWords = 64;

int stair_of(int position) {
  int stair = 0;
  while (position > 7 * stair) position -= 7 * stair++ + 1;
  return stair;
}

int draw_expert(const ChoiceCase& c, int token, int place, uint64_t bits) {
  const int any = static_cast<int>((bits >> 8) % c.experts);
  switch (c.spread) {
    case Spread::kSkewed:
      return bits % 2 == 0 ? any : (c.experts / 2 + any % 3) % c.experts;
    case Spread::kSame:
      return c.experts - 1 - place * (c.experts / c.chosen);
    case Spread::kStaircase:
      return place > 0 ? any : stair_of(token * 7919 % c.tokens) % c.experts;
    default:
      return any;
  }
}

void spoil(const ChoiceCase& c, std::span<ExpertChoice> token, uint64_t key) {
  // Some of these are in range if only their low bits are read.
  const int32_t garbage[] = {-1, -2, INT_MIN, INT_MAX, c.experts, kMaxExperts + 1, 0x10001};
  for (size_t i = 0; i < token.size(); ++i) {
    const uint64_t bits = random_bits(key, kMaxChosenExperts + i);
    int32_t& expert = token[i].expert;
    if (c.spread == Spread::kGarbage && bits % 3 == 0) {
      expert = garbage[bits / 3 % std::size(garbage)];
    } else if (c.spread == Spread::kNoneHeld && expert >= c.held.begin && expert < c.held.end) {
      expert = -1;
    } else if (c.spread == Spread::kRepeated && bits % 4 != 0) {
      expert = static_cast<int32_t>(c.held.end - 1);
    }
  }
}

std::string describe(const ExpertTile& tile) {
  return fmt::format("{{expert {}, first row {}, {} rows, first choice {}}}", tile.expert,
                     tile.first_row, tile.rows, tile.first_choice);
}

testing::AssertionResult same_tiles(const std::vector<ExpertTile>& got,
                                    const std::vector<ExpertTile>& expected) {
  for (size_t i = 0; i < std::min(got.size(), expected.size()); ++i) {
    if (describe(got[i]) == describe(expected[i])) continue;
    return testing::AssertionFailure()
           << "tile " << i << " is " << describe(got[i]) << ", not " << describe(expected[i]);
  }
  if (got.size() == expected.size()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << got.size() << " tiles, not " << expected.size();
}

}  // namespace

std::string ChoiceCase::name() const {
  constexpr const char* kSpreads[] = {"even",    "skewed",    "same",    "staircase",
                                      "garbage", "none held", "repeated"};
  return fmt::format("{} tokens, {} of {}, holding [{}, {}), {}", tokens, chosen, experts,
                     held.begin, held.end, kSpreads[static_cast<int>(spread)]);
}

Choices random_choices(const ChoiceCase& c, uint64_t seed) {
  Choices choices(c.count());
  for (int t = 0; t < c.tokens; ++t) {
    const uint64_t key = random_bits(random_bits(seed, 0), t);
    const std::span token = std::span(choices).subspan(int64_t{t} * c.chosen, c.chosen);
    for (int i = 0; i < c.chosen; ++i) {
      int expert = draw_expert(c, t, i, random_bits(key, i));
      while (std::ranges::count(token, expert, &ExpertChoice::expert) > 0) {
        expert = (expert + 1) % c.experts;
      }
      token[i] = {expert, dummy_value(~key, i, 0.5f, 0.45f)};
    }
    spoil(c, token, key);
  }
  return choices;
}

testing::AssertionResult same_choices(const Choices& got, const Choices& expected, int chosen) {
  LS_CHECK(got.size() == expected.size());
  for (size_t i = 0; i < got.size(); ++i) {
    const ExpertChoice a = got[i];
    const ExpertChoice b = expected[i];
    const bool both_nan = a.expert == b.expert && std::isnan(a.weight) && std::isnan(b.weight);
    if (both_nan || std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b)) continue;
    return testing::AssertionFailure()
           << fmt::format("choice {} of token {} is expert {} with weight {}, not {} with {}",
                          i % chosen, i / chosen, a.expert, a.weight, b.expert, b.weight);
  }
  return testing::AssertionSuccess();
}

std::vector<std::vector<int32_t>> choices_by_expert(const Choices& choices, Range held) {
  std::vector<std::vector<int32_t>> lists(held.size());
  for (int32_t index = 0; index < std::ssize(choices); ++index) {
    const int expert = choices[index].expert;
    if (expert >= held.begin && expert < held.end) lists[expert - held.begin].push_back(index);
  }
  return lists;
}

DeviceChoices::DeviceChoices(Backend& backend, const Choices& choices, int chosen, int gap)
    : view_{nullptr, static_cast<int>(choices.size()) / chosen, chosen, chosen + gap},
      memory_(backend, with_gaps(choices)) {
  view_.data = memory_.data();
}

Choices DeviceChoices::with_gaps(const Choices& choices) const {
  Choices all(view_.tokens * view_.stride, kGap);
  ExpertChoices host = view_;
  host.data = all.data();
  for (int i = 0; i < host.count(); ++i) host.at(i) = choices[i];
  return all;
}

void DeviceChoices::write(const Choices& choices) { memory_.write(with_gaps(choices)); }

Choices DeviceChoices::read() const {
  const Choices all = memory_.read();
  Choices choices;
  int spoiled = 0;
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    if (i % view_.stride < view_.chosen) {
      choices.push_back(all[i]);
    } else {
      spoiled += all[i] != kGap;
    }
  }
  EXPECT_EQ(spoiled, 0) << "places between tokens' choices were written";
  return choices;
}

testing::AssertionResult is_order_of(const HostOrder& order, const Choices& choices, Range held) {
  int tile_rows = kShortestExpertTile;
  for (const ExpertTile& tile : order.tiles) tile_rows = std::max(tile_rows, tile.rows);

  HostOrder expected;
  int expert = 0;
  for (const std::vector<int32_t>& list : choices_by_expert(choices, held)) {
    const int first = static_cast<int>(expected.choice_of_row.size());
    const int rows = static_cast<int>(list.size());
    for (int done = 0; done < rows; done += tile_rows) {
      expected.tiles.push_back(
          {expert, first + done, std::min(tile_rows, rows - done), list[done]});
    }
    expected.choice_of_row.insert(expected.choice_of_row.end(), list.begin(), list.end());
    ++expert;
  }

  if (order.choice_of_row.size() != expected.choice_of_row.size()) {
    return testing::AssertionFailure()
           << order.choice_of_row.size() << " rows, not " << expected.choice_of_row.size();
  }
  const auto [a, b] = std::ranges::mismatch(order.choice_of_row, expected.choice_of_row);
  if (a == order.choice_of_row.end()) return same_tiles(order.tiles, expected.tiles);
  return testing::AssertionFailure()
         << fmt::format("row {} has choice {}, not {} of expert {}",
                        a - order.choice_of_row.begin(), *a, *b, choices[*b].expert);
}

DeviceBatch::DeviceBatch(Backend& backend, const ChoiceCase& c, const Choices& choices, int gap)
    : case_(c),
      choices_(backend, choices, c.chosen, gap),
      words_(backend,
             std::vector(expert_order_words(c.count(), c.held.size()) + kGuardWords, kPoisonWord)) {
}

ExpertBatch DeviceBatch::view() const {
  return {choices_.view(), case_.held, case_.experts, words_.data()};
}

HostOrder DeviceBatch::read_order() const {
  std::vector<int32_t> words = words_.read();
  EXPECT_EQ(std::count(words.end() - kGuardWords, words.end(), kPoisonWord), kGuardWords)
      << "words past the order were written";
  const ExpertOrder order(words.data(), case_.count());
  const int rows = order.row_count();
  const int tiles = order.tile_count();
  const int most_tiles =
      most_expert_tiles(case_.count(), static_cast<int>(case_.held.size()), kShortestExpertTile);
  if (rows < 0 || rows > case_.count() || tiles < 0 || tiles > most_tiles) {
    ADD_FAILURE() << "the order has " << rows << " rows in " << tiles << " tiles";
    return {};
  }
  return {{order.choice_of_row(), order.choice_of_row() + rows},
          {order.tiles(), order.tiles() + tiles}};
}

}  // namespace lockstep
