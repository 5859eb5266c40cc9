#pragma once

#include "base/error.h"
#include "kernels/block_sparse_ops.h"
#include "kernels/cpu/work_sharer.h"

namespace lockstep::cpu {

Status has_kernels(const BlockSparseShape& shape);

void run(WorkSharer& work, const BlockSparseAttention& op);
void run(WorkSharer& work, const MergeSoftmax& op);

}  // namespace lockstep::cpu
