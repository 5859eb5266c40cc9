#pragma once

#include "kernels/ops.h"

namespace lockstep::cpu {

void sample_row(const Sample& op, int index);

void nominate_row(const Nominate& op, int index);
void elect_row(const Elect& op, int index);

}  // namespace lockstep::cpu
