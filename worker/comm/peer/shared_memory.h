#pragma once

#include <memory>

#include "base/error.h"
#include "worker/comm/peer/descriptors.h"

// Memory that several processes map for their GPUs. It has no name, and lasts until the last of
// them has let go of it, however they end. So a rank may write to a dead peer's memory unharmed,
// which cudaIpcOpenMemHandle() does not promise.

namespace lockstep {

enum class Residence { kDevice, kHost };

// Device memory lies on GPU `gpu`. Its contents are undefined.
Result<Descriptor> create_shared(Residence residence, int gpu, size_t bytes);

// The memory's address on GPU `gpu`, which must be current. It fails if that GPU cannot reach the
// one that holds it.
Result<std::shared_ptr<void>> map_shared(Residence residence, const Descriptor& memory, int gpu,
                                         size_t bytes);

}  // namespace lockstep
