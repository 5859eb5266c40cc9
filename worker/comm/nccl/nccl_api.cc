#include "worker/comm/nccl/nccl_api.h"

#include <dlfcn.h>

#include <string>

namespace lockstep {
namespace {

Result<NcclApi> load() {
  const std::string name = "libnccl.so.2";
  void* library = nullptr;
  for (const char* folder : {"", "/usr/local/cuda/lib64/", LOCKSTEP_CUDA_LIBRARIES "/"}) {
    if (!library) library = dlopen((folder + name).c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  if (!library) {
    return not_found(
        "{} was not found; add its folder to LD_LIBRARY_PATH, or use --transport peer or ucx",
        name);
  }
  NcclApi api;
#define LS_RESOLVE(call)                                                  \
  api.call = reinterpret_cast<decltype(api.call)>(dlsym(library, #call)); \
  if (!api.call) return not_found("{} is too old: it has no {}", name, #call);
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
