#pragma once

#include <cstdint>

#include "base/range.h"
#include "kernels/expert_ops.h"

// The experts' matmuls, in parts for one thread each. The outputs of all tiles are laid end to end,
// each as long as it is costly, and a part is any stretch of that line. So equal parts take about
// equal time, whether one token has chosen a few experts or many have crowded onto one.

namespace lockstep::cpu {

// The length of the line. A unit of it costs about one dot product.
int64_t expert_work(const ExpertBatch& batch, const ExpertMatrix& matrix);

// Copies a row of the grouped order from `op.x` to `op.scratch`, which experts_up_part() reads.
void gather_expert_row(const ExpertsUp& op, int row);

void experts_up_part(const ExpertsUp& op, Range part);
void experts_down_part(const ExpertsDown& op, Range part);

}  // namespace lockstep::cpu
