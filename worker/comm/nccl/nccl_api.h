#pragma once

#include <nccl.h>

#include "base/error.h"

#define LS_NCCL_CALLS(X)    \
  X(ncclAllGather)          \
  X(ncclAllReduce)          \
  X(ncclCommAbort)          \
  X(ncclCommGetAsyncError)  \
  X(ncclCommInitRankConfig) \
  X(ncclGetErrorString)     \
  X(ncclGetLastError)       \
  X(ncclGetUniqueId)        \
  X(ncclGroupEnd)           \
  X(ncclGroupStart)         \
  X(ncclRecv)               \
  X(ncclSend)

namespace lockstep {

struct NcclApi {
#define LS_DECLARE(name) decltype(&::name) name = nullptr;
  LS_NCCL_CALLS(LS_DECLARE)
#undef LS_DECLARE

  // Work that is still in progress has not failed.
  Status check(ncclResult_t result, std::string_view doing) const;
};

// Loads libnccl.so.2, once and for good.
Result<const NcclApi*> load_nccl();

}  // namespace lockstep
