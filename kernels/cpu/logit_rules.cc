#include "kernels/cpu/logit_rules.h"

#include <algorithm>
#include <span>

#include "kernels/sampling_rule.h"

namespace lockstep::cpu {

void tally_tokens(const TallyTokens& op) {
  for (const TallyRun& run : std::span(op.runs, op.count)) {
    uint32_t* const tallies = op.tallies.of(run.seat);
    if (op.afresh) std::fill_n(tallies, op.tallies.vocab, 0);
    const TokenId* const tokens = op.tokens + run.first;
    for (const TokenId id : std::span(tokens, run.prompt)) tallies[id] |= kInPrompt;
    for (const TokenId id : std::span(tokens + run.prompt, run.output)) tallies[id] += kInOutput;
  }
}

void adjust_row(const AdjustLogits& op, int index) {
  const RowRules rules = op.rules[index];
  const float* const logits = op.logits.row<float>(index);
  float* const out = op.out.row<float>(index);
  for (TokenId id = 0; id < op.logits.columns; ++id) {
    out[id] = op.allows(rules, id) ? adjusted_logit(logits[id], op.bias(rules, id),
                                                    op.tally(rules, id), rules.penalties)
                                   : -INFINITY;
  }
}

}  // namespace lockstep::cpu
