#pragma once

#include "kernels/cpu/work_sharer.h"
#include "kernels/pooled_ops.h"

namespace lockstep::cpu {

void run(WorkSharer& work, const CacheWindow& op);
void run(WorkSharer& work, const PoolRows& op);
void run(WorkSharer& work, const TurnHeads& op);
void run(WorkSharer& work, const PooledAttention& op);

// Does to `head` what `op` does to each of the token's.
void turn_head(const TurnHeads& op, int token, float* head);

}  // namespace lockstep::cpu
