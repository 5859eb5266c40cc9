#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "kernels/plan/recurrent_shape.h"

// How a GPU runs ScanChunks. The paths differ in their bits, so the choice depends on nothing that
// differs between ranks, batches, steps or cards.

namespace lockstep {

// Refuses, by name, a geometry that has no kernel. The rest of this file takes only what this
// admits.
Status check_recurrent_shape(const RecurrentShape& shape);

// `type` is that of the op's inputs.
ScanPath plan_scan(const RecurrentShape& shape, DType type);

// All that plan_scan() can return.
std::vector<ScanPath> selectable_scan_paths();

// Enough for so many tokens in so many runs, or for fewer, in any type.
int64_t scan_scratch_bytes_of(const RecurrentShape& shape, int tokens, int runs);

// "generic", "tensor-core" or "streamed".
std::string name_of(ScanKernel kernel);

// Such as "streamed+streamed", the state's kernel first.
std::string name_of(const ScanPath& path);

}  // namespace lockstep
