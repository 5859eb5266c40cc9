#pragma once

namespace lockstep {

// Registers recurrent/SIZES/{step,scan}/..., where SIZES is 1.5b, or tiny for trying them on a CPU.
// Each row's counters give its sizes, from which a peer is set up.
void add_recurrent_benchmarks();

}  // namespace lockstep
