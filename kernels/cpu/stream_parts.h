#pragma once

#include "kernels/cpu/work_sharer.h"
#include "kernels/stream_ops.h"

namespace lockstep::cpu {

void run(WorkSharer& work, const MixStreams& op);

}  // namespace lockstep::cpu
