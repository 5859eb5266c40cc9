#pragma once

#include <string_view>
#include <vector>

#include "checkpoint/pytorch/pickle_objects.h"

namespace lockstep {

// The tensors of a pickled state_dict, whose texts are views of `pickle`. It knows only the opcodes
// that Python writes for one, in protocols 2 to 5, and imports and calls nothing.
Result<std::vector<PickledTensor>> unpickle_state_dict(std::string_view pickle);

}  // namespace lockstep
