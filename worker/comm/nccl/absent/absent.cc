#include "worker/comm/nccl/nccl_communicator.h"

namespace lockstep {

Result<std::unique_ptr<Communicator>> open_nccl(const TransportSetup&) {
  return invalid(
      "this build has no NCCL, as nccl.h was not found when it was configured; install NCCL and "
      "build again, or use --transport peer or ucx");
}

}  // namespace lockstep
