#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "tests/worker/schedule/fake_states.h"
#include "worker/schedule/scheduler.h"

namespace lockstep {

// A device whose "model" is a hash. Each cache slot stores a token and a hash of its prefix, and a
// draw depends on every slot that its position sees in every group, so a wrong, stale or
// overwritten page changes the output. So does any recurrent state. It throws on a plan that breaks
// the contract of StepPlan.
//
// So that drafts can be right, a draw at temperature t is by_habit() with a chance of 1 - t, and
// that is also what the predictor proposes.
class FakeDevice {
 public:
  explicit FakeDevice(SchedulerOptions options);

  StepResult run(const StepPlan& plan, std::span<const uint32_t> masks = {});

 private:
  struct Slot {
    TokenId token = 0;
    uint64_t prefix = 0;
    bool written = false;
    TokenId successor = -1;  // of which the predictor's row was made
  };

  Slot& slot(const StepSequence& sequence, size_t group, int position);
  TokenId resolve(TokenId token) const;
  void write(const StepSequence& sequence);
  // The recurrent state after each token, or zeros.
  std::vector<uint64_t> recur(const StepSequence& sequence);
  uint64_t read(const StepSequence& sequence, int offset);
  void take_seats(const StepPlan& plan);
  void predict(const StepPlan& plan, StepResult& result);
  void spoil_rejected(const StepPlan& plan, const StepResult& result);

  SchedulerOptions options_;
  std::vector<std::vector<Slot>> slots_;  // [group][page * kPageTokens + offset]
  std::optional<FakeStates> states_;
  std::map<int, uint64_t> tallies_;  // by seat; a sum of hashes
  StepResult previous_;
};

// The token that most often follows this one. They form cycles of 8.
constexpr TokenId by_habit(TokenId last, int vocab_size) {
  return (last / 8 * 8 + (last + 3) % 8) % vocab_size;
}

// All the updates of `request` as one, worked out with no scheduler and no pages. Any grammar is
// a FakeGrammar.
RequestUpdate answer_alone(const Request& request, const SchedulerOptions& options);

// Adds `update` to the earlier ones of its request.
void append(RequestUpdate& total, const RequestUpdate& update);

// Throws if `condition` is false, which ends the test with `what`.
void require(bool condition, const char* what);

}  // namespace lockstep
