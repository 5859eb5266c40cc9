#include "worker/engine/step_inputs.h"

#include <algorithm>
#include <cstring>

namespace lockstep {
namespace {

constexpr int64_t kWordBytes = sizeof(int32_t);
constexpr int64_t kDrawWords = sizeof(Draw) / kWordBytes;

int32_t slot_of(const PageTable& table, int position) {
  const int index = position / kPageTokens - table.first;
  LS_CHECK(index >= 0 && index < std::ssize(table.pages));
  return table.pages[index] * kPageTokens + position % kPageTokens;
}

}  // namespace

StepInputs::StepInputs(Backend& backend, const CacheLayout& layout, StepLimits limits,
                       bool predicts)
    : backend_(backend),
      groups_(layout.groups.size()),
      limits_(limits),
      predicts_(predicts),
      attention_(backend, layout, limits),
      states_(backend, layout, limits) {}

Status StepInputs::allocate(const TokenId* fed, Arena& device, Arena& host) {
  fed_ = fed;
  const int64_t words = offsets(limits_.tokens, limits_.tokens).end;
  LS_ASSIGN(device_, device.array<int32_t>(words));
  for (int32_t*& staging : staging_) {
    LS_ASSIGN(staging, host.array<int32_t>(words));
  }
  LS_TRY(states_.allocate(device, host));
  return attention_.allocate(device, host);
}

StepInputs::Offsets StepInputs::offsets(int tokens, int draws) const {
  Offsets at{};  // the rules come first, as they need the widest alignment
  at.proposal_rules = at.rules + draws * kDrawWords;
  at.rows = at.proposal_rules + (predicts_ ? draws * kDrawWords : 0);
  at.ids = at.rows + draws;
  at.next_ids = at.ids + tokens;
  at.positions = at.next_ids + (predicts_ ? tokens : 0);
  at.slots = at.positions + tokens;
  at.end = at.slots + tokens * static_cast<int64_t>(groups_);
  return at;
}

Step StepInputs::view(int tokens, int draws, int drafts) const {
  const Offsets at = offsets(tokens, draws);
  Step step{.tokens = tokens,
            .ids = device_ + at.ids,
            .fed = fed_,
            .positions = device_ + at.positions,
            .runs = states_.view(tokens),
            .draws = draws,
            .draw_rows = device_ + at.rows,
            .draw_rules = reinterpret_cast<const Draw*>(device_ + at.rules)};
  if (predicts_) {
    step.next_ids = device_ + at.next_ids;
    step.proposal_rules = reinterpret_cast<const Draw*>(device_ + at.proposal_rules);
  }
  for (size_t group = 0; group < groups_; ++group) {
    step.groups.push_back({.slots = device_ + at.slots + group * tokens});
  }
  attention_.view(drafts, step);
  return step;
}

Step StepInputs::upload(const StepPlan& plan, int tokens, int draws, int turn) {
  LS_CHECK(tokens <= limits_.tokens && draws <= limits_.tokens);
  int32_t* const words = staging_[turn];
  const Offsets at = offsets(tokens, draws);
  stage_tokens(plan, tokens, at, words);
  stage_draws(plan, draws, at, words);
  if (predicts_) stage_predictor(plan, draws, at, words);
  backend_.copy(device_, words, at.end * kWordBytes);

  Step step = view(tokens, draws, limits_.drafts);
  attention_.upload(plan, turn, step);
  step.runs = states_.upload(plan, tokens, turn);
  return step;
}

void StepInputs::stage_tokens(const StepPlan& plan, int tokens, const Offsets& at,
                              int32_t* words) const {
  std::fill(words + at.ids, words + at.slots, 0);
  std::fill(words + at.slots, words + at.end, -1);
  int row = 0;
  for (const StepSequence& sequence : plan.sequences) {
    LS_CHECK(sequence.drafts <= limits_.drafts);
    int position = sequence.position;
    for (const TokenId id : sequence.tokens) {
      LS_CHECK(row < tokens && position < limits_.context);
      words[at.ids + row] = id;
      words[at.positions + row] = position;
      for (size_t group = 0; group < groups_; ++group) {
        words[at.slots + group * tokens + row] = slot_of(sequence.tables[group], position);
      }
      ++row;
      ++position;
    }
  }
}

void StepInputs::stage_draws(const StepPlan& plan, int draws, const Offsets& at,
                             int32_t* words) const {
  std::vector<int> first_rows{0};
  for (const StepSequence& sequence : plan.sequences) {
    first_rows.push_back(first_rows.back() + static_cast<int>(sequence.tokens.size()));
  }
  for (int index = 0; index < draws; ++index) {
    Draw rule{.sampling = {.temperature = 0}};
    int row = 0;
    if (index < std::ssize(plan.draws)) {
      const StepDraw& draw = plan.draws[index];
      row = first_rows[draw.sequence] + draw.offset;
      rule = {.sampling = draw.sampling,
              .position = plan.sequences[draw.sequence].position + draw.offset + 1,
              .forced = draw.forced.value_or(-1),
              .logprobs = draw.logprobs.value_or(-1)};
    }
    words[at.rows + index] = row;
    std::memcpy(words + at.rules + index * kDrawWords, &rule, sizeof rule);
  }
}

void StepInputs::stage_predictor(const StepPlan& plan, int draws, const Offsets& at,
                                 int32_t* words) {
  TokenId* next = words + at.next_ids;
  for (const StepSequence& sequence : plan.sequences) {
    if (sequence.tokens.empty()) continue;
    next = std::copy(sequence.tokens.begin() + 1, sequence.tokens.end(), next);
    *next++ = sequence.next.value_or(0);
  }
  for (int index = 0; index < std::ssize(plan.draws); ++index) {
    const int row = words[at.rows + index];
    words[at.next_ids + row] = plan.draws[index].forced.value_or(fed_token(index));
  }
  // A proposal has the noise of the draw that will check it, so that the two tend to agree.
  for (int index = 0; index < draws; ++index) {
    Draw drawn;
    std::memcpy(static_cast<void*>(&drawn), words + at.rules + index * kDrawWords, sizeof drawn);
    const Draw rule{.sampling = drawn.sampling, .position = drawn.position + 1};
    std::memcpy(words + at.proposal_rules + index * kDrawWords, &rule, sizeof rule);
  }
}

}  // namespace lockstep
