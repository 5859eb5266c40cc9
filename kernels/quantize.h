#pragma once

#include <cstdint>

#include "base/blocks.h"

namespace lockstep {

// Writes the format_of(type).bytes() of one block, as checkpoints store it, from its
// format_of(type).values finite values.
constexpr void quantize_block(DType type, const float* values, uint8_t* block);

}  // namespace lockstep
