#include "worker/engine/step_inputs.h"

#include <algorithm>
#include <cstring>

namespace lockstep {
namespace {

constexpr int64_t kWordBytes = sizeof(int32_t);
constexpr int64_t kDrawWords = sizeof(Draw) / kWordBytes;
constexpr int kPlanAlignment = 64;  // words

int64_t widest_partial(const std::vector<AttentionShape>& groups) {
  int64_t floats = 0;
  for (const AttentionShape& shape : groups) floats = std::max(floats, partial_floats(shape));
  return floats;
}

int32_t slot_of(const PageTable& table, int position) {
  const int index = position / kPageTokens - table.first;
  LS_CHECK(index >= 0 && index < std::ssize(table.pages));
  return table.pages[index] * kPageTokens + position % kPageTokens;
}

}  // namespace

StepInputs::StepInputs(Backend& backend, std::vector<AttentionShape> groups, StepLimits limits)
    : backend_(backend), groups_(std::move(groups)), limits_(limits) {
  const int64_t affordable =
      backend.traits().attention_partial_bytes / (widest_partial(groups_) * kWordBytes);
  const int64_t useful = int64_t{limits.sequences} * ceil_div(limits.context, kPageTokens);
  partial_slots_ = static_cast<int>(std::min(affordable, useful));
  plan_offsets_.push_back(round_up(offsets(limits.tokens, limits.tokens).end, kPlanAlignment));
  for (const AttentionShape& shape : groups_) {
    const int64_t words =
        max_plan_words(shape, limits.sequences, limits.tokens, limits.context, partial_slots_);
    plan_offsets_.push_back(plan_offsets_.back() + round_up(words, kPlanAlignment));
  }
}

Status StepInputs::allocate(const TokenId* fed, Arena& device, Arena& host) {
  fed_ = fed;
  LS_ASSIGN(partials_, device.array<float>(partial_slots_ * widest_partial(groups_)));
  LS_ASSIGN(device_, device.array<int32_t>(plan_offsets_.back()));
  for (int32_t*& staging : staging_) {
    LS_ASSIGN(staging, host.array<int32_t>(plan_offsets_.back()));
  }
  return {};
}

StepInputs::Offsets StepInputs::offsets(int tokens, int draws) const {
  Offsets at{};  // the rules come first, as they need the widest alignment
  at.rows = at.rules + draws * kDrawWords;
  at.ids = at.rows + draws;
  at.positions = at.ids + tokens;
  at.slots = at.positions + tokens;
  at.end = at.slots + tokens * std::ssize(groups_);
  return at;
}

Step StepInputs::view(int tokens, int draws) const {
  const Offsets at = offsets(tokens, draws);
  Step step{.tokens = tokens,
            .ids = device_ + at.ids,
            .fed = fed_,
            .positions = device_ + at.positions,
            .draws = draws,
            .draw_rows = device_ + at.rows,
            .draw_rules = reinterpret_cast<const Draw*>(device_ + at.rules)};
  for (size_t group = 0; group < groups_.size(); ++group) {
    step.groups.push_back({.slots = device_ + at.slots + group * tokens,
                           .plan = device_ + plan_offsets_[group],
                           .launch = {.narrow = tokens + partial_slots_, .single_tokens = true},
                           .partials = partials_});
  }
  return step;
}

Step StepInputs::upload(const StepPlan& plan, int tokens, int draws, int turn) {
  LS_CHECK(tokens <= limits_.tokens && draws <= limits_.tokens);
  int32_t* const words = staging_[turn];
  const Offsets at = offsets(tokens, draws);
  stage_tokens(plan, tokens, at, words);
  stage_draws(plan, draws, at, words);
  backend_.copy(device_, words, at.end * kWordBytes);

  Step step = view(tokens, draws);
  for (size_t group = 0; group < groups_.size(); ++group) {
    const AttentionPlan attention = plan_group(plan, group);
    const int64_t offset = plan_offsets_[group];
    LS_CHECK(offset + std::ssize(attention.words) <= plan_offsets_[group + 1]);
    std::ranges::copy(attention.words, words + offset);
    backend_.copy(device_ + offset, words + offset, std::ssize(attention.words) * kWordBytes);
    step.groups[group].launch = attention.launch;
  }
  return step;
}

void StepInputs::stage_tokens(const StepPlan& plan, int tokens, const Offsets& at,
                              int32_t* words) const {
  std::fill(words + at.ids, words + at.slots, 0);
  std::fill(words + at.slots, words + at.end, -1);
  int row = 0;
  for (const StepSequence& sequence : plan.sequences) {
    int position = sequence.position;
    for (const TokenId id : sequence.tokens) {
      LS_CHECK(row < tokens && position < limits_.context);
      words[at.ids + row] = id;
      words[at.positions + row] = position;
      for (size_t group = 0; group < groups_.size(); ++group) {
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

AttentionPlan StepInputs::plan_group(const StepPlan& plan, size_t group) const {
  std::vector<AttentionSequence> sequences;
  int row = 0;
  for (const StepSequence& sequence : plan.sequences) {
    const int tokens = static_cast<int>(sequence.tokens.size());
    const PageTable& table = sequence.tables[group];
    sequences.push_back({row, tokens, sequence.position, table.first, table.pages});
    row += tokens;
  }
  return plan_attention(groups_[group], sequences, partial_slots_);
}

}  // namespace lockstep
