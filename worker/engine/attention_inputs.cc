#include "worker/engine/attention_inputs.h"

#include <algorithm>
#include <utility>

#include "kernels/plan/drafted_attention.h"

namespace lockstep {
namespace {

constexpr int64_t kWordBytes = sizeof(int32_t);
constexpr int kAlignment = 64;  // words

// 0 if no group is planned.
int64_t widest_partial_bytes(const CacheLayout& layout) {
  int64_t floats = 0;
  for (size_t group = 0; group < layout.groups.size(); ++group) {
    if (!layout.access[group].planned) continue;
    floats = std::max(floats, partial_floats(layout.groups[group]));
  }
  return floats * int64_t{sizeof(float)};
}

}  // namespace

AttentionInputs::AttentionInputs(Backend& backend, const CacheLayout& layout, StepLimits limits)
    : backend_(backend),
      limits_(limits),
      scratch_{.bytes = layout.groups.empty() ? 0 : backend.traits().attention_partial_bytes} {
  const int64_t pages = int64_t{limits.sequences} * ceil_div(limits.context, kPageTokens);
  if (const int64_t slot_bytes = widest_partial_bytes(layout); slot_bytes > 0) {
    partial_slots_ = static_cast<int>(std::min(scratch_.bytes / slot_bytes, pages));
    if (std::ranges::none_of(layout.access, &GroupAccess::listed)) {
      scratch_.bytes = partial_slots_ * slot_bytes;
    }
  }
  const auto take = [this](int64_t words) {
    const int64_t first = std::exchange(words_, words_ + round_up(words, kAlignment));
    return Range{first, words_};
  };
  const int drafts = std::min(limits.tokens, limits.sequences * limits.drafts);
  for (const GroupAccess& access : layout.access) {
    const AttentionShape& shape = layout.groups[groups_.size()];
    Group& group = groups_.emplace_back(Group{shape});
    if (access.planned) {
      group.plan = take(
          max_plan_words(shape, limits.sequences, limits.tokens, limits.context, partial_slots_) +
          max_draft_words(shape, drafts));
    }
    if (access.listed) {
      // A sequence sees its window and its tokens, with a part of a page at either end.
      const int64_t windows = int64_t{limits.sequences} * (shape.window / kPageTokens + 3) +
                              limits.tokens / kPageTokens;
      group.list = take(limits.tokens + (shape.window > 0 ? std::min(windows, pages) : pages));
    }
  }
}

Status AttentionInputs::allocate(Arena& device, Arena& host) {
  LS_ASSIGN(scratch_.data, device.array<std::byte>(scratch_.bytes));
  LS_ASSIGN(device_, device.array<int32_t>(words_));
  for (int32_t*& staging : staging_) {
    LS_ASSIGN(staging, host.array<int32_t>(words_));
  }
  return {};
}

void AttentionInputs::view(int drafts, Step& step) const {
  for (size_t index = 0; index < groups_.size(); ++index) {
    const auto& [shape, plan, list] = groups_[index];
    StepGroup& group = step.groups[index];
    if (plan.size() > 0) {
      group.plan = device_ + plan.begin;
      group.launch = {.narrow = step.tokens + partial_slots_, .single_tokens = drafts == 0};
      group.partials = reinterpret_cast<float*>(scratch_.data);
    }
    if (list.size() == 0) continue;
    const int32_t* const tables = device_ + list.begin;
    group.scratch = scratch_;
    group.pages = {.positions = step.positions,
                   .context = limits_.context,
                   .longest_run = std::max(1, std::min(1 + drafts, step.tokens))};
    if (shape.window > 0) {
      group.window = {.slots = group.slots, .tables = tables, .pages = tables + step.tokens};
    } else {
      group.pages.tables = tables;
      group.pages.pages = tables + step.tokens;
    }
  }
}

void AttentionInputs::upload(const StepPlan& plan, int turn, Step& step) {
  const auto send = [&](Range room, const auto& stage) {
    if (room.size() == 0) return;
    int32_t* const words = staging_[turn] + room.begin;
    const int64_t count = stage(words);
    if (count > 0) backend_.copy(device_ + room.begin, words, count * kWordBytes);
  };
  for (size_t index = 0; index < groups_.size(); ++index) {
    StepGroup& group = step.groups[index];
    send(groups_[index].plan,
         [&](int32_t* words) { return stage_plan(plan, index, words, group.launch); });
    send(groups_[index].list,
         [&](int32_t* words) { return stage_list(plan, index, step.tokens, words, group.pages); });
  }
}

int64_t AttentionInputs::stage_plan(const StepPlan& plan, size_t group, int32_t* words,
                                    AttentionLaunch& launch) const {
  std::vector<AttentionSequence> plain, drafted;
  int row = 0;
  for (const StepSequence& sequence : plan.sequences) {
    const int tokens = static_cast<int>(sequence.tokens.size());
    const PageTable& table = sequence.tables[group];
    (sequence.drafts > 0 ? drafted : plain)
        .push_back({row, tokens, sequence.position, table.first, table.pages});
    row += tokens;
  }
  const AttentionPlan attention =
      plan_drafted_attention(groups_[group].shape, plain, drafted, partial_slots_);
  LS_CHECK(std::ssize(attention.words) <= groups_[group].plan.size());
  std::ranges::copy(attention.words, words);
  launch = attention.launch;
  return std::ssize(attention.words);
}

// An entry of `tables` for each token, and then the pages that each sequence sees.
int64_t AttentionInputs::stage_list(const StepPlan& plan, size_t group, int tokens, int32_t* words,
                                    TokenPages& pages) const {
  pages.context = pages.longest_run = 1;
  int32_t* table = words;
  int listed = 0;
  for (const StepSequence& sequence : plan.sequences) {
    const int run = static_cast<int>(sequence.tokens.size());
    if (run == 0) continue;
    const PageTable& held = sequence.tables[group];
    const int first = first_visible(sequence.position, groups_[group].shape.window) / kPageTokens;
    const int count = ceil_div(sequence.position + run, kPageTokens) - first;
    LS_CHECK(held.first <= first && first + count <= held.first + std::ssize(held.pages));
    LS_CHECK(tokens + listed + count <= groups_[group].list.size());
    table = std::fill_n(table, run, listed - first);
    std::copy_n(held.pages.begin() + (first - held.first), count, words + tokens + listed);
    listed += count;
    pages.context = std::max(pages.context, sequence.position + run);
    pages.longest_run = std::max(pages.longest_run, run);
  }
  std::fill(table, words + tokens, -1);
  return tokens + listed;
}

}  // namespace lockstep
