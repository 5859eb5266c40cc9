#pragma once

#include "base/error.h"

namespace lockstep {

inline constexpr int kMostGpuStreams = 4;

// Refuses, by name, residual streams that a GPU has no kernel for.
Status check_stream_shape(int streams, int hidden);

}  // namespace lockstep
