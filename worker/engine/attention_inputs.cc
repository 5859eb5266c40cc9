#include "worker/engine/attention_inputs.h"

#include <algorithm>

#include "kernels/plan/drafted_attention.h"

namespace lockstep {
namespace {

constexpr int64_t kWordBytes = sizeof(int32_t);
constexpr int kPlanAlignment = 64;  // words

int64_t widest_partial_bytes(const std::vector<AttentionShape>& groups) {
  int64_t floats = 0;
  for (const AttentionShape& shape : groups) floats = std::max(floats, partial_floats(shape));
  return floats * int64_t{sizeof(float)};
}

}  // namespace

AttentionInputs::AttentionInputs(Backend& backend, const CacheLayout& layout, StepLimits limits)
    : backend_(backend),
      groups_(layout.groups),
      latent_(layout.latent.has_value()),
      limits_(limits),
      scratch_{.bytes = groups_.empty() ? 0 : backend.traits().attention_partial_bytes} {
  if (groups_.empty()) return;
  const int64_t pages = int64_t{limits.sequences} * ceil_div(limits.context, kPageTokens);
  if (latent_) {
    LS_CHECK(groups_.size() == 1);
    offsets_.push_back(limits.tokens + pages);
    return;
  }
  const int64_t slot_bytes = widest_partial_bytes(groups_);
  partial_slots_ = static_cast<int>(std::min(scratch_.bytes / slot_bytes, pages));
  scratch_.bytes = partial_slots_ * slot_bytes;
  const int drafts = std::min(limits.tokens, limits.sequences * limits.drafts);
  for (const AttentionShape& shape : groups_) {
    const int64_t words =
        max_plan_words(shape, limits.sequences, limits.tokens, limits.context, partial_slots_) +
        max_draft_words(shape, drafts);
    offsets_.push_back(offsets_.back() + round_up(words, kPlanAlignment));
  }
}

Status AttentionInputs::allocate(Arena& device, Arena& host) {
  LS_ASSIGN(scratch_.data, device.array<std::byte>(scratch_.bytes));
  LS_ASSIGN(device_, device.array<int32_t>(offsets_.back()));
  for (int32_t*& staging : staging_) {
    LS_ASSIGN(staging, host.array<int32_t>(offsets_.back()));
  }
  return {};
}

void AttentionInputs::view(int drafts, Step& step) const {
  for (size_t index = 0; index < groups_.size(); ++index) {
    StepGroup& group = step.groups[index];
    if (latent_) {
      group.pages = {.positions = step.positions,
                     .tables = device_,
                     .pages = device_ + step.tokens,
                     .context = limits_.context,
                     .longest_run = std::max(1, std::min(1 + drafts, step.tokens))};
      group.scratch = scratch_;
    } else {
      group.plan = device_ + offsets_[index];
      group.launch = {.narrow = step.tokens + partial_slots_, .single_tokens = drafts == 0};
      group.partials = reinterpret_cast<float*>(scratch_.data);
    }
  }
}

void AttentionInputs::upload(const StepPlan& plan, int turn, Step& step) {
  for (size_t index = 0; index < groups_.size(); ++index) {
    StepGroup& group = step.groups[index];
    int32_t* const words = staging_[turn] + offsets_[index];
    const int64_t count = latent_ ? stage_pages(plan, step.tokens, words, group.pages)
                                  : stage_plan(plan, index, words, group.launch);
    if (count > 0) backend_.copy(device_ + offsets_[index], words, count * kWordBytes);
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
      plan_drafted_attention(groups_[group], plain, drafted, partial_slots_);
  LS_CHECK(offsets_[group] + std::ssize(attention.words) <= offsets_[group + 1]);
  std::ranges::copy(attention.words, words);
  launch = attention.launch;
  return std::ssize(attention.words);
}

// An entry of TokenPages::tables for each token, and then each sequence's pages.
int64_t AttentionInputs::stage_pages(const StepPlan& plan, int tokens, int32_t* words,
                                     TokenPages& pages) const {
  pages.context = pages.longest_run = 1;
  int32_t* table = words;
  int listed = 0;
  for (const StepSequence& sequence : plan.sequences) {
    const int run = static_cast<int>(sequence.tokens.size());
    if (run == 0) continue;
    const PageTable& held = sequence.tables.front();
    const int count = ceil_div(sequence.position + run, kPageTokens);
    LS_CHECK(held.first == 0 && count <= std::ssize(held.pages));
    LS_CHECK(tokens + listed + count <= offsets_.back());
    table = std::fill_n(table, run, listed);
    std::copy_n(held.pages.begin(), count, words + tokens + listed);
    listed += count;
    pages.context = std::max(pages.context, sequence.position + run);
    pages.longest_run = std::max(pages.longest_run, run);
  }
  std::fill(table, words + tokens, -1);
  return tokens + listed;
}

}  // namespace lockstep
