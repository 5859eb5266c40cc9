#pragma once

#include <string>
#include <vector>

#include "tests/kernels/matrix/on_device.h"

// Tokens' choices of experts, and their grouped order.

namespace lockstep {

enum class Spread {
  kEven,
  kSkewed,     // half of the draws fall on three experts
  kSame,       // every token chooses the same experts
  kStaircase,  // expert e is the first choice of 7 * e + 1 tokens, while there are tokens left
  kGarbage,    // a third of the choices are negative or past the last expert
  kNoneHeld,
  kRepeated,  // a token names one expert several times
};

struct ChoiceCase {
  int tokens;
  int chosen;
  int experts;
  Spread spread = Spread::kEven;
  Range held = {0, experts};

  int count() const { return tokens * chosen; }
  std::string name() const;
};

// By index.
using Choices = std::vector<ExpertChoice>;

Choices random_choices(const ChoiceCase& c, uint64_t seed = 1);

testing::AssertionResult same_choices(const Choices& got, const Choices& expected, int chosen);

// For each held expert, the indices of its choices in order.
std::vector<std::vector<int32_t>> choices_by_expert(const Choices& choices, Range held);

// Choices in a backend's memory, with `gap` others after each token's that no op should see.
class DeviceChoices {
 public:
  DeviceChoices(Backend& backend, const Choices& choices, int chosen, int gap = 0);

  const ExpertChoices& view() const { return view_; }

  void write(const Choices& choices);
  // Waits for the queue, and fails the test if a gap was written.
  Choices read() const;

 private:
  Choices with_gaps(const Choices& choices) const;

  ExpertChoices view_;
  DeviceArray<ExpertChoice> memory_;
};

// What an ExpertOrder holds.
struct HostOrder {
  std::vector<int32_t> choice_of_row;
  std::vector<ExpertTile> tiles;
};

// Whether it is the documented order of `choices`, in tiles of one length that cover it exactly.
testing::AssertionResult is_order_of(const HostOrder& order, const Choices& choices, Range held);

// An ExpertBatch whose order starts as garbage.
class DeviceBatch {
 public:
  DeviceBatch(Backend& backend, const ChoiceCase& c, const Choices& choices, int gap = 0);

  ExpertBatch view() const;
  DeviceChoices& choices() { return choices_; }

  // Waits for the queue, and fails the test if the order does not fit its memory.
  HostOrder read_order() const;

 private:
  ChoiceCase case_;
  DeviceChoices choices_;
  DeviceArray<int32_t> words_;
};

}  // namespace lockstep
