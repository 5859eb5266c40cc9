#pragma once

namespace lockstep {

// Registers latent/SIZES/{select,score,attention,absorb,expand}/..., where SIZES is glm-5, or tiny
// for trying them on a CPU. Each row's counters give its sizes, from which a peer is set up.
void add_latent_benchmarks();

}  // namespace lockstep
