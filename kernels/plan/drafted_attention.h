#pragma once

#include "kernels/plan/attention_plan.h"

namespace lockstep {

// As plan_attention(), for a step in which the sequences of `drafted` have a token and its drafts.
// Each of those is planned as a single token is, so it has narrow items and may be spread; they
// share their sequence's table. With none of them, the plan is plan_attention()'s.
AttentionPlan plan_drafted_attention(const AttentionShape& shape,
                                     std::span<const AttentionSequence> plain,
                                     std::span<const AttentionSequence> drafted, int partial_slots);

// What so many drafts, over all the sequences, can add to max_plan_words().
int64_t max_draft_words(const AttentionShape& shape, int drafts);

}  // namespace lockstep
