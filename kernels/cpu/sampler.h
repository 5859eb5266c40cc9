#pragma once

#include "kernels/ops.h"

namespace lockstep::cpu {

void sample_row(const Sample& op, int index);

}  // namespace lockstep::cpu
