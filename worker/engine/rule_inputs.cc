#include "worker/engine/rule_inputs.h"

#include <algorithm>
#include <utility>

#include "base/engine.h"
#include "worker/schedule/rule_limits.h"
#include "worker/schedule/token_filter.h"

namespace lockstep {

template <class T>
Status RuleInputs::Staged<T>::allocate(int64_t count, Arena& device_arena, Arena& host_arena) {
  capacity = count;
  LS_ASSIGN(device, device_arena.array<T>(count));
  for (T*& area : host) {
    LS_ASSIGN(area, host_arena.array<T>(count));
  }
  return {};
}

template <class T>
int RuleInputs::Staged<T>::append(std::span<const T> values, int turn) {
  LS_CHECK(size + std::ssize(values) <= capacity);
  std::ranges::copy(values, host[turn] + size);
  return std::exchange(size, size + static_cast<int>(values.size()));
}

template <class T>
int RuleInputs::Staged<T>::flush(Backend& backend, int turn) {
  if (size > 0) backend.copy(device, host[turn], size * int64_t{sizeof(T)});
  return std::exchange(size, 0);
}

RuleInputs::RuleInputs(Backend& backend, Tallies tallies, StepLimits limits)
    : backend_(backend), tallies_(tallies), limits_(limits) {}

Status RuleInputs::allocate(Arena& device, Arena& host) {
  const int64_t sequences = most_ruled_sequences(limits_.sequences, limits_.tokens);
  const int64_t draws = most_ruled_draws(limits_.sequences, limits_.tokens);
  LS_TRY(history_runs_.allocate(sequences, device, host));
  LS_TRY(untallied_runs_.allocate(sequences, device, host));
  LS_TRY(drawn_runs_.allocate(sequences, device, host));
  LS_TRY(untallied_tokens_.allocate(sequences * kMaxDrafts, device, host));
  LS_TRY(drafts_.allocate(kMaxRuledDrafts, device, host));
  LS_TRY(history_tokens_.allocate(history_capacity(limits_.context, limits_.tokens), device, host));
  LS_TRY(rows_.allocate(limits_.tokens, device, host));
  LS_TRY(biases_.allocate(draws * (kMaxBiases + kMaxHeldStops), device, host));
  return masks_.allocate(draws * mask_size(tallies_.vocab), device, host);
}

void RuleInputs::upload(const StepPlan& plan, int turn) {
  if (!plan.histories.empty()) upload_histories(plan, turn);
  if (plan.rules.empty()) return;
  upload_untallied(plan, turn);
  upload_rules(plan, turn);
}

void RuleInputs::upload_histories(const StepPlan& plan, int turn) {
  for (const StepHistory& history : plan.histories) {
    const int first = history_tokens_.append(history.tokens, turn);
    const int output = static_cast<int>(history.tokens.size()) - history.prompt_length;
    history_runs_.append(TallyRun{history.seat, first, history.prompt_length, output}, turn);
  }
  history_tokens_.flush(backend_, turn);
  const int runs = history_runs_.flush(backend_, turn);
  backend_.run(TallyTokens{.tallies = tallies_,
                           .runs = history_runs_.device,
                           .count = runs,
                           .tokens = history_tokens_.device,
                           .afresh = true});
}

void RuleInputs::upload_untallied(const StepPlan& plan, int turn) {
  for (const StepRules& rules : plan.rules) {
    if (rules.untallied.empty()) continue;
    untallied_runs_.append(TallyRun{.seat = rules.seat,
                                    .first = untallied_tokens_.append(rules.untallied, turn),
                                    .output = static_cast<int>(rules.untallied.size())},
                           turn);
  }
  if (untallied_tokens_.flush(backend_, turn) == 0) return;
  const int runs = untallied_runs_.flush(backend_, turn);
  backend_.run(TallyTokens{tallies_, untallied_runs_.device, runs, untallied_tokens_.device});
}

void RuleInputs::upload_rules(const StepPlan& plan, int turn) {
  masked_draws_ = 0;
  std::vector<RowRules> rows(plan.draws.size());
  int first_draft = 0;  // of the sequence at hand, whose draws come in order
  for (const StepRules& rules : plan.rules) {
    rows.at(rules.draw) = {.penalties = rules.penalties,
                           .seat = rules.seat,
                           .mask = rules.masked ? masked_draws_++ : -1,
                           .first_bias = biases_.size,
                           .biases = static_cast<int>(rules.biases.size())};
    for (const auto& [id, bias] : rules.biases) biases_.append(RowBias{id, bias}, turn);
    if (rules.seat < 0) continue;
    const StepDraw& draw = plan.draws[rules.draw];
    const StepSequence& sequence = plan.sequences.at(draw.sequence);
    if (sequence.drafts > 0 && draw.offset > 0) {
      rows[rules.draw].first_draft = first_draft;
      rows[rules.draw].drafts = draw.offset;
    } else {
      first_draft = drafts_.append(std::span(sequence.tokens).last(sequence.drafts), turn);
      drawn_runs_.append(TallyRun{.seat = rules.seat, .first = rules.draw, .output = 1}, turn);
    }
  }
  rows_.append(rows, turn);
  rows_.flush(backend_, turn);
  biases_.flush(backend_, turn);
  drafts_.flush(backend_, turn);
  tallied_draws_ = drawn_runs_.flush(backend_, turn);
}

void RuleInputs::upload_masks(std::span<const uint32_t> masks, int turn) {
  LS_CHECK(std::ssize(masks) == int64_t{masked_draws_} * mask_size(tallies_.vocab));
  masks_.append(masks, turn);
  masks_.flush(backend_, turn);
}

AdjustLogits RuleInputs::view() const {
  return {.rules = rows_.device,
          .tallies = tallies_,
          .biases = biases_.device,
          .masks = masks_.device,
          .drafts = drafts_.device};
}

void RuleInputs::tally(const TokenId* drawn) {
  backend_.run(TallyTokens{tallies_, drawn_runs_.device, tallied_draws_, drawn});
}

}  // namespace lockstep
