#pragma once

#include "base/error.h"
#include "kernels/plan/key_block_shape.h"

namespace lockstep {

// Refuses, by name, a geometry that an op of key_block_ops.h has no GPU kernel for.
Status check_key_block_shape(const KeyBlockShape& shape);

}  // namespace lockstep
