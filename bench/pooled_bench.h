#pragma once

namespace lockstep {

// Registers pooled/OP/LOAD, at DeepSeek V4 Flash's sizes.
void add_pooled_benchmarks();

}  // namespace lockstep
