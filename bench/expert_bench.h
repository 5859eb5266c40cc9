#pragma once

namespace lockstep {

// Registers experts/MODEL/{route,combine} and experts/MODEL/FORMAT/{up,down,layer}, each for
// several token counts. `layer` is the four ops in a row.
void add_expert_benchmarks();

}  // namespace lockstep
