#pragma once

namespace lockstep {

// Registers streams/mix/TOKENS, at DeepSeek V4 Flash's sizes.
void add_stream_benchmarks();

}  // namespace lockstep
