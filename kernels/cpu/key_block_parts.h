#pragma once

#include "kernels/cpu/work_sharer.h"
#include "kernels/key_block_ops.h"

namespace lockstep::cpu {

void run(WorkSharer& work, const ChooseKeyBlocks& op);
void run(WorkSharer& work, const KeyBlockAttention& op);

}  // namespace lockstep::cpu
