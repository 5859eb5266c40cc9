#pragma once

#include "kernels/rule_ops.h"

namespace lockstep::cpu {

void tally_tokens(const TallyTokens& op);
void adjust_row(const AdjustLogits& op, int index);

}  // namespace lockstep::cpu
