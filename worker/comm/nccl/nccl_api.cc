#include "worker/comm/nccl/nccl_api.h"

#include "kernels/cuda/cuda_library.h"

namespace lockstep {
namespace {

Result<NcclApi> load() {
  const Result<CudaLibrary> library = CudaLibrary::open("libnccl.so.2");
  if (!library) return not_found("{}, or use --transport peer or ucx", library.error().message);
  NcclApi api;
#define LS_RESOLVE(call) LS_TRY(library->resolve(#call, api.call));
  LS_NCCL_CALLS(LS_RESOLVE)
#undef LS_RESOLVE
  return api;
}

}  // namespace

Status NcclApi::check(ncclResult_t result, std::string_view doing) const {
  if (result == ncclSuccess || result == ncclInProgress) return {};
  const std::string_view detail = ncclGetLastError(nullptr);
  return unavailable("NCCL failed {}: {}{}{}", doing, ncclGetErrorString(result),
                     detail.empty() ? "" : ": ", detail);
}

Result<const NcclApi*> load_nccl() {
  static const Result<NcclApi> api = load();
  LS_TRY(api);
  return &*api;
}

}  // namespace lockstep
